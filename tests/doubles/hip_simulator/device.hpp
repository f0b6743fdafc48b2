// Precedes HIP source on the host, and supplies what the vendor's compiler has built in. A macro
// such as TARGET_gfx90a names the target.
#include "thread.h"

#define __global__
#define __device__

static const Machine *machine;

static unsigned own_lane() {
    return machine->thread % machine->wave_size;
}

static int bits_of_lane(int lane, int own_bits) {
    machine->offer()->bits = own_bits;
    return machine->exchange()[lane].bits;
}

static float from_bfloat16(unsigned short bits) {
    return __builtin_bit_cast(float, (unsigned)bits << 16);
}

template <class Element, int n> using Lanes = Element __attribute__((ext_vector_type(n)));

#ifdef __CUDACC_RTC__
#include "nvidia.hpp"
#else
#include "amd.hpp"
#define DYNAMIC_LOCAL_MEMORY nullptr
#endif

// A memory at one place in the source, whose accesses are counted.
template <class Element> struct Counted {
    Element *start;
    long site;
    int bytes, writes;

    template <class Index> auto operator+(Index index) const {
        machine->count(site, start + index, bytes ? bytes : sizeof(Element), writes);
        return start + index;
    }
    Element &operator[](long index) const {
        return *(*this + index);
    }
};

template <class Element>
static Counted<Element> counted(Element *start, long site, int bytes, int writes) {
    return {start, site, bytes, writes};
}

template <class T, T... positions> struct Positions {};

template <class... Parameters, int... positions>
static void unpack(void (*kernel)(Parameters...), const long *arguments,
                   Positions<int, positions...>) {
    kernel(__builtin_bit_cast(Parameters, arguments[positions])...);
}

template <auto kernel, class... Parameters>
static constexpr Kernel describe(void (*)(Parameters...), const char *name, unsigned group_size) {
    constexpr int count = sizeof...(Parameters);
    auto run = [](const Machine *given, const long *arguments) {
        machine = given;
        unpack(kernel, arguments, __make_integer_seq<Positions, int, count>());
    };
    return {run, name, count, group_size, DYNAMIC_LOCAL_MEMORY};
}

// clang-format off
HOST_1(fabs) HOST_1(floor) HOST_1(ceil) HOST_1(trunc) HOST_1(rint) HOST_1(sqrt) HOST_1(exp)
HOST_1(expm1) HOST_1(log) HOST_1(log1p) HOST_1(log2) HOST_1(log10) HOST_1(sin) HOST_1(cos)
HOST_1(tan) HOST_1(asin) HOST_1(acos) HOST_1(atan) HOST_1(sinh) HOST_1(cosh) HOST_1(tanh)
HOST_1(asinh) HOST_1(acosh) HOST_1(atanh) HOST_1(erf) HOST_1(erfc) HOST_1(lgamma)
HOST_2(pow) HOST_2(atan2) HOST_2(hypot) HOST_2(copysign) HOST_2(nextafter) HOST_2(fmod)
