#include "session.h"

#include "base/text.h"
#include "support.h"

#include <dirent.h>
#include <math.h>

Session session_new(const char *device) {
    const char *folder = test_folder();
    return (Session){{sizeof(pf_options), device,
                      .cache_directory = string_printf(test_arena, "%s/cache", folder)},
                     folder,
                     string_printf(test_arena, "%s/saved.pt2", folder),
                     string_printf(test_arena, "%s/written.npz", folder),
                     FIXTURE};
}

void session_free(Session *session) {
    pf_program_free(session->program);
    pf_tensors_free(session->samples);
    pf_model_free(session->model);
    session->program = NULL;
    session->samples = NULL;
    session->model = NULL;
}

pf_error *step_load(Session *session) {
    pf_model_free(session->model);
    return pf_model_load(session->path, &session->model);
}

pf_error *step_sample(Session *session) {
    pf_tensors_free(session->samples);
    return pf_model_samples(session->model, &session->samples);
}

pf_error *step_optimize(Session *session) {
    char *statistics = NULL;
    pf_error *error = pf_model_optimize(session->model, NULL, &statistics);
    pf_text_free(statistics);
    return error;
}

pf_error *step_save(Session *session) {
    return pf_model_save(session->model, session->saved);
}

pf_error *step_compile(Session *session) {
    pf_program_free(session->program);
    return pf_compile(session->model, &session->options, &session->program);
}

pf_error *step_run(Session *session) {
    pf_error *error = pf_state_reset(session->program);
    for (size_t i = 0; !error && i < pf_tensors_count(session->samples); i++) {
        error = pf_bind(session->program, pf_tensors_name(session->samples, i),
                        pf_tensors_at(session->samples, i));
    }
    return error ? error : pf_run(session->program);
}

pf_error *step_write(Session *session) {
    return pf_tensors_save(session->samples, session->written);
}

pf_error *session_compile(Session *session) {
    pf_error *error = session->model ? NULL : step_load(session);
    error = error || session->samples ? error : step_sample(session);
    return error || session->program ? error : step_compile(session);
}

bool session_is_right(Session *session) {
    /* Model()(*sample(4)) of the fixture's make.py */
    static const double eager[2][4] = {{1.1242559, 1.4079571, 1.3884460, 1.6445656}, {1, 1, 1, 3}};
    pf_error *error = session_compile(session);
    error = error ? error : step_run(session);
    bool right = !error;
    for (int i = 0; right && i < 8; i++) {
        const double got = pf_tensor_element(pf_output(session->program, (size_t)i / 4), i % 4);
        right = fabs(got - eager[i / 4][i % 4]) < 1e-5;
    }
    pf_error_free(error);
    return right;
}

void expect_success(pf_error *error) {
    ck_assert_msg(!error, "%s", pf_error_message(error));
}

int count_entries(const char *folder) {
    DIR *directory = opendir(folder);
    ck_assert_ptr_nonnull(directory);
    int count = -2;
    while (readdir(directory)) {
        count++;
    }
    closedir(directory);
    return count;
}
