/* The kernel pool, with a compiler whose image is the source. A source that starts with "bad" does
 * not compile, and one that ends with "held" waits until the test lets it go on. */
#include "backends/kit/pool.h"
#include "tests/support/support.h"

#include <ftw.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static tn_kernel_pool *pool;
static pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t is_held;
static sem_t may_go_on;
static atomic_int compiled;
static int destroyed;
static bool trusts_cache = true;

static bool restore(void *context, tn_pooled_kernel *kernel) {
    (void)context;
    (void)kernel;
    return trusts_cache;
}

static void compile(void *context, tn_pooled_kernel *kernel) {
    (void)context;
    compiled++;
    if (strstr(kernel->source, "held")) {
        sem_post(&is_held);
        sem_wait(&may_go_on);
    }
    if (strncmp(kernel->source, "bad", 3) != 0) {
        kernel->image = strdup(kernel->source);
        kernel->image_bytes = strlen(kernel->source) + 1;
    }
}

static tn_code load(void *context, tn_pooled_kernel *kernel) {
    (void)context;
    if (!kernel->image) {
        return TN_INTERNAL;
    }
    ck_assert_str_eq(kernel->image, kernel->source);
    ++*(int *)kernel->state;
    return TN_OK;
}

static void destroy(void *context, tn_pooled_kernel *kernel) {
    (void)context;
    (void)kernel;
    destroyed++;
}

static void ignore_log(tn_log_level level, const char *format, ...) {
    (void)level;
    (void)format;
}

static void reopen(tn_cache *cache, size_t most_unused) {
    static const tn_host host = {.log = ignore_log};
    tn_kernel_pool_free(pool);
    pool = tn_kernel_pool_new(&(tn_kernel_pool_options){
        .host = &host,
        .compiler = {.state_bytes = sizeof(int),
                     .restore = restore,
                     .compile = compile,
                     .load = load,
                     .destroy = destroy},
        .cache = cache,
        .threads = 3,
        .most_unused = most_unused,
    });
}

static void start(void) {
    compiled = destroyed = 0;
    sem_init(&is_held, 0, 0);
    sem_init(&may_go_on, 0, 0);
    reopen(NULL, 2);
}

static void stop(void) {
    tn_kernel_pool_free(pool);
    pool = NULL;
}

/* A kernel's state counts its loads. */
static tn_pooled_kernel *acquire(const char *source) {
    return tn_kernel_pool_acquire(pool, strdup(source), &(int){0});
}

typedef struct program {
    const char *sources[3];
    sem_t *has_prepared; /* may be NULL */
    pthread_t thread;
    tn_code code;
} program;

/* Prepares, compiles, finishes and releases, with the locking that the core does. */
static void *build(void *context) {
    program *self = context;
    tn_pooled_kernel *kernels[3];
    size_t count = 0;
    pthread_mutex_lock(&device_lock);
    for (; count < 3 && self->sources[count]; count++) {
        kernels[count] = acquire(self->sources[count]);
    }
    pthread_mutex_unlock(&device_lock);
    if (self->has_prepared) {
        sem_post(self->has_prepared);
    }
    tn_kernel_pool_compile(pool);
    pthread_mutex_lock(&device_lock);
    self->code = tn_kernel_pool_finish(pool);
    for (size_t i = 0; i < count; i++) {
        ck_assert(self->code != TN_OK || *(int *)kernels[i]->state == 1);
        tn_kernel_pool_release(pool, kernels[i]);
    }
    pthread_mutex_unlock(&device_lock);
    return self;
}

#define BUILD(...) (((program *)build(&(program){.sources = {__VA_ARGS__}}))->code)

static void begin(program *self) {
    ck_assert_int_eq(pthread_create(&self->thread, NULL, build, self), 0);
}

static tn_code end(const program *self) {
    pthread_join(self->thread, NULL);
    return self->code;
}

START_TEST(equal_sources_are_one_kernel) {
    ck_assert_int_eq(BUILD("a", "b", "a"), TN_OK);
    ck_assert_int_eq(BUILD("b"), TN_OK);
    ck_assert_int_eq(compiled, 2);
    ck_assert_uint_eq(tn_kernel_pool_count(pool), 2);
}
END_TEST

START_TEST(the_kernel_unused_for_longest_goes_first) {
    ck_assert(!BUILD("a") && !BUILD("b") && !BUILD("a") && !BUILD("c") && !BUILD("a"));
    ck_assert_int_eq(compiled, 3);
    ck_assert_int_eq(destroyed, 1);
    ck_assert(!BUILD("b"));
    ck_assert_int_eq(compiled, 4);
}
END_TEST

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

START_TEST(an_image_on_disk_is_used_unless_the_plugin_refuses_it) {
    char directory[] = "/tmp/tenon-pool-XXXXXX";
    tn_cache *cache = tn_cache_open(mkdtemp(directory), "kernels", "driver", 1 << 20);
    for (int round = 0; round < 3; round++) {
        reopen(cache, 2);
        trusts_cache = round < 2;
        ck_assert_int_eq(BUILD("a"), TN_OK);
        ck_assert_int_eq(compiled, round < 2 ? 1 : 2);
    }
    stop();
    tn_cache_close(cache);
    nftw(directory, remove_file, 4, FTW_DEPTH | FTW_PHYS);
}
END_TEST

START_TEST(a_launch_loads_what_was_never_finished) {
    tn_pooled_kernel *kernel = acquire("a");
    ck_assert_int_eq(tn_kernel_pool_require(pool, kernel), TN_OK);
    ck_assert_int_eq(tn_kernel_pool_require(pool, kernel), TN_OK);
    ck_assert_int_eq(*(int *)kernel->state, 1);
    ck_assert_int_eq(tn_kernel_pool_require(pool, acquire("bad")), TN_INTERNAL);
}
END_TEST

START_TEST(a_program_that_was_given_up_leaves_nothing_to_the_next) {
    tn_kernel_pool_release(pool, acquire("bad"));
    ck_assert_int_eq(destroyed, 1);
    compiled = 0;
    ck_assert_int_eq(BUILD("a"), TN_OK);
    ck_assert_int_eq(compiled, 1);
}
END_TEST

START_TEST(compiling_begins_while_the_program_is_being_prepared) {
    tn_pooled_kernel *kernel = acquire("held");
    sem_wait(&is_held);
    sem_post(&may_go_on);
    ck_assert_int_eq(tn_kernel_pool_finish(pool), TN_OK);
    ck_assert_int_eq(*(int *)kernel->state, 1);
}
END_TEST

START_TEST(one_programs_kernels_compile_side_by_side) {
    program wide = {.sources = {"first held", "second held", "third held"}};
    begin(&wide);
    for (int i = 0; i < 3; i++) {
        sem_wait(&is_held);
    }
    for (int i = 0; i < 3; i++) {
        sem_post(&may_go_on);
    }
    ck_assert_int_eq(end(&wide), TN_OK);
}
END_TEST

START_TEST(a_slow_failure_concerns_only_the_programs_that_need_it) {
    sem_t has_prepared;
    sem_init(&has_prepared, 0, 0);
    program first = {.sources = {"bad held", "a"}};
    program second = {.sources = {"b", "bad held"}, .has_prepared = &has_prepared};
    begin(&first);
    sem_wait(&is_held);
    begin(&second);
    sem_wait(&has_prepared);
    ck_assert_int_eq(BUILD("a", "b", "c"), TN_OK);
    sem_post(&may_go_on);
    ck_assert_int_eq(end(&first), TN_INTERNAL);
    ck_assert_int_eq(end(&second), TN_INTERNAL);
    ck_assert_int_eq(compiled, 4);

    sem_post(&may_go_on);
    ck_assert_int_eq(BUILD("bad held"), TN_INTERNAL);
    ck_assert_int_eq(compiled, 5);
}
END_TEST

static void *build_at_random(void *context) {
    static const char *const sources[] = {"bad", "a", "b", "c", "d", "e", "f", "g"};
    for (int round = 0; round < 200; round++) {
        int choices[] = {rand_r(context) % 8, rand_r(context) % 8, rand_r(context) % 8};
        tn_code code = BUILD(sources[choices[0]], sources[choices[1]], sources[choices[2]]);
        ck_assert_int_eq(code, choices[0] && choices[1] && choices[2] ? TN_OK : TN_INTERNAL);
    }
    return NULL;
}

START_TEST(many_threads_each_get_their_own_answer) {
    pthread_t threads[4];
    unsigned seeds[] = {1, 2, 3, 4};
    for (size_t i = 0; i < 4; i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, build_at_random, &seeds[i]), 0);
    }
    for (size_t i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
    }
    stop();
    ck_assert_int_eq(destroyed, compiled);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("kernel pool");
    TCase *tcase = test_case(suite, "pool");
    tcase_add_checked_fixture(tcase, start, stop);
    tcase_add_test(tcase, equal_sources_are_one_kernel);
    tcase_add_test(tcase, the_kernel_unused_for_longest_goes_first);
    tcase_add_test(tcase, an_image_on_disk_is_used_unless_the_plugin_refuses_it);
    tcase_add_test(tcase, a_launch_loads_what_was_never_finished);
    tcase_add_test(tcase, a_program_that_was_given_up_leaves_nothing_to_the_next);
    tcase_add_test(tcase, compiling_begins_while_the_program_is_being_prepared);
    tcase_add_test(tcase, one_programs_kernels_compile_side_by_side);
    tcase_add_test(tcase, a_slow_failure_concerns_only_the_programs_that_need_it);
    tcase_add_test(tcase, many_threads_each_get_their_own_answer);
    return suite;
}
