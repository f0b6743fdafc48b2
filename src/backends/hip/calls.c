/* Checked calls to the platform. The host may use GPUs itself, so its current one is put back. */
#include "backends/hip/hip.h"

void calls_check(Calls *calls, const char *name, int code) {
    if (code == 0 || calls->status != PF_OK) {
        return;
    }
    calls->status = PF_SYSTEM;
    if (calls->report) {
        platform_describe_failure(&calls->device->platform, name, code, calls->report);
    }
}

static void make_what_is_missing(Calls *calls) {
    HipDevice *own = calls->device;
    if (!own->stream) {
        CALL(calls, StreamCreateWithFlags, &own->stream, STREAM_NON_BLOCKING);
    }
    if (!own->start) {
        CALL(calls, EventCreateWithFlags, &own->start, 0);
    }
    if (!own->end) {
        CALL(calls, EventCreateWithFlags, &own->end, 0);
    }
}

Calls calls_begin(pf_backend_device *device, pf_report *report) {
    HipDevice *own = (HipDevice *)device;
    Calls calls = {own, report, PF_OK, own->ordinal};
    if (own->platform.vendor == VENDOR_NVIDIA && !own->context) {
        CALL(&calls, DevicePrimaryCtxRetain, &own->context, own->id);
    }
    calls.previous_context = own->context;
    if (own->platform.vendor == VENDOR_AMD) {
        CALL(&calls, GetDevice, &calls.previous_ordinal);
        if (calls.previous_ordinal != own->ordinal) {
            CALL(&calls, SetDevice, own->ordinal);
        }
    } else {
        CALL(&calls, CtxGetCurrent, &calls.previous_context);
        if (calls.previous_context != own->context) {
            CALL(&calls, CtxSetCurrent, own->context);
        }
    }
    make_what_is_missing(&calls);
    return calls;
}

pf_status calls_end(Calls *calls) {
    if (calls->previous_ordinal != calls->device->ordinal) {
        CALL_ANYWAY(calls, SetDevice, calls->previous_ordinal);
    }
    if (calls->previous_context != calls->device->context) {
        CALL_ANYWAY(calls, CtxSetCurrent, calls->previous_context);
    }
    return calls->status;
}
