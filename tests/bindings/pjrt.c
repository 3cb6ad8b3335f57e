/* The PJRT plugin through its table, as a client that is not Python's uses it. */
#include "bindings/pjrt/abi.h"

#include <check.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/io.h>

#define SLOT_NAME(slot, name, function) SLOT_##name = (slot),
enum { PJRT_CALLS(SLOT_NAME) };

static PJRT_Error *call_slot(int slot, void *args) {
    return ((PJRT_Error * (*)(void *)) GetPjrtApi()->slots[slot])(args);
}

static void *call_or_fail(int slot, void *args) {
    PJRT_Error *error = call_slot(slot, args);
    ck_assert_msg(!error, "slot %d: %s", slot, tn_status_message(error));
    return args;
}

#define ARGS(name, ...) (&(PJRT_##name##_Args){sizeof(PJRT_##name##_Args), __VA_ARGS__})
/* TRY gives the call's error. CALL must succeed, and gives its arguments for their results. */
#define TRY(name, ...) call_slot(SLOT_##name, ARGS(name, __VA_ARGS__))
#define CALL(name, ...) ((PJRT_##name##_Args *)call_or_fail(SLOT_##name, ARGS(name, __VA_ARGS__)))

static void expect_error(PJRT_Error *error, int code, const char *fragment) {
    ck_assert_msg(error, "no error with \"%s\"", fragment);
    const char *message = CALL(Error_Message, .error = error)->message;
    ck_assert_msg(strstr(message, fragment), "\"%s\" lacks \"%s\"", message, fragment);
    ck_assert_int_eq(CALL(Error_GetCode, .error = error)->code, code);
    CALL(Error_Destroy, .error = error);
}

#define T "tensor<2x2xf32>"
static const char doubling[] =
    "func.func @main(%x: " T " {tf.aliasing_output = 0 : i32}) -> " T " {\n"
    "  %y = stablehlo.add %x, %x : " T "\n  return %y : " T "\n}";
static const char product[] =
    "func.func @main(%x: " T " {tf.aliasing_output = 0 : i32}, %y: " T ") -> " T
    " {\n  %z = stablehlo.dot %x, %y : (" T ", " T ") -> " T "\n  return %z : " T "\n}";
static const char checking[] = "func.func @main(%x: " T ") -> " T " {\n"
                               "  check.expect_eq_const %x, dense<0.0> : " T "\n"
                               "  return %x : " T "\n}";

/* CompileOptionsProto for device 1, and for two partitions. */
static const char on_second_device[] = "\x1a\x0b\x4a\x09\x08\x01\x10\x01\x1a\x03\x0a\x01\x01";
static const char in_two_partitions[] = "\x1a\x04\x20\x01\x28\x02";

static PJRT_Client *client;
static PJRT_Device *const *devices;

static void start(const char *backend) {
    setenv("TENON_BACKEND", backend, 1);
    client = CALL(Client_Create, .client = NULL)->client;
    devices = CALL(Client_Devices, .client = client)->devices;
}

static const char *pair_folder(void) {
    static char folder[4096];
    snprintf(folder, sizeof(folder), "%s/tests/plugins/.libs", getenv("TENON_BUILD_DIR"));
    return folder;
}

static void start_pair(const char *backend) {
    setenv("TENON_BACKEND_PATH", pair_folder(), 1);
    start(backend);
}

static void finish(void) {
    CALL(Client_Destroy, .client = client);
}

static PJRT_Error *try_compile(const char *text, const char *options, PJRT_Executable **out_made) {
    const PJRT_Program program = {
        .code = text, .code_size = strlen(text), .format = "mlir", .format_size = 4};
    PJRT_Client_Compile_Args *args =
        ARGS(Client_Compile, .client = client, .program = &program, .compile_options = options,
             .compile_options_size = strlen(options));
    PJRT_Error *error = call_slot(SLOT_Client_Compile, args);
    *out_made = args->executable;
    return error;
}

static PJRT_Executable *compile(const char *text, const char *options) {
    PJRT_Executable *executable = NULL;
    PJRT_Error *error = try_compile(text, options, &executable);
    ck_assert_msg(!error, "%s", tn_status_message(error));
    return executable;
}

static const int64_t square[] = {2, 2};
#define FLOATS(...) ((const float[]){__VA_ARGS__})

static PJRT_Buffer *upload_strided(const void *data, const int64_t *strides) {
    return CALL(Client_BufferFromHostBuffer, .client = client, .data = data,
                .type = PJRT_Buffer_Type_F32, .dims = square, .num_dims = 2,
                .byte_strides = strides, .num_byte_strides = strides ? 2 : 0)
        ->buffer;
}

static PJRT_Buffer *upload(void) {
    return upload_strided(FLOATS(1, 2, 3, 4), NULL);
}

/* Destroys the buffer. */
static void expect_buffer(PJRT_Buffer *buffer, const float *expected) {
    float elements[4];
    CALL(Buffer_ToHostBuffer, .src = buffer, .dst = elements, .dst_size = sizeof(elements));
    ck_assert_mem_eq(elements, expected, sizeof(elements));
    CALL(Buffer_Destroy, .buffer = buffer);
}

static PJRT_Error *try_run(PJRT_Executable *executable, PJRT_ExecuteOptions *options,
                           PJRT_Buffer *const *arguments, size_t count, PJRT_Buffer **out_result) {
    return TRY(LoadedExecutable_Execute, .executable = executable, .options = options,
               .argument_lists = &arguments, .num_devices = 1, .num_args = count,
               .output_lists = &out_result);
}

static PJRT_Buffer *run(PJRT_Executable *executable, PJRT_Buffer *argument) {
    PJRT_Buffer *result = NULL;
    PJRT_Error *error = try_run(executable, NULL, &argument, 1, &result);
    ck_assert_msg(!error, "%s", tn_status_message(error));
    return result;
}

static uintptr_t address_of(PJRT_Buffer *buffer) {
    return CALL(Buffer_UnsafePointer, .buffer = buffer)->buffer_pointer;
}

static bool is_deleted(PJRT_Buffer *buffer) {
    return CALL(Buffer_IsDeleted, .buffer = buffer)->is_deleted;
}

START_TEST(the_table_is_whole_and_pins_the_version_of_stablehlo) {
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        ck_assert(GetPjrtApi()->slots[slot]);
    }
    expect_error(call_slot(SLOT_COUNT - 1, NULL), PJRT_Error_Code_UNIMPLEMENTED, "this call");
    const PJRT_NamedValue *pin = CALL(Plugin_Attributes, .num_attributes = 0)->attributes;
    int64_t version[3];
    tn_stablehlo_version(version);
    ck_assert_str_eq(pin->name, "stablehlo_current_version");
    ck_assert_mem_eq(pin->int64_array_value, version, sizeof(version));
}

START_TEST(an_unknown_backend_is_an_error) {
    setenv("TENON_BACKEND", "abacus", 1);
    expect_error(TRY(Client_Create, .client = NULL), PJRT_Error_Code_UNAVAILABLE, "\"abacus\"");
}

START_TEST(transfers_follow_strides_and_layouts) {
    start("reference");
    const float *data = FLOATS(1, 2, 3, 4);
    expect_buffer(upload_strided(data, (int64_t[]){4, 8}), FLOATS(1, 3, 2, 4));
    expect_buffer(upload_strided(data + 2, (int64_t[]){-8, 4}), FLOATS(3, 4, 1, 2));
    expect_buffer(upload_strided(data, (int64_t[]){4, 0}), FLOATS(1, 1, 2, 2));
    char packed[4][5];
    for (int i = 0; i < 4; i++) {
        memcpy(packed[i], &data[i], sizeof(float));
    }
    expect_buffer(upload_strided(packed, (int64_t[]){10, 5}), data);

    PJRT_Buffer *buffer = upload();
    PJRT_Buffer_MemoryLayout by_columns = {
        .tiled = {.minor_to_major = (int64_t[]){0, 1}, .minor_to_major_size = 2}};
    float elements[4];
    CALL(Buffer_ToHostBuffer, .src = buffer, .host_layout = &by_columns, .dst = elements,
         .dst_size = sizeof(elements));
    ck_assert_mem_eq(elements, FLOATS(1, 3, 2, 4), sizeof(elements));
    ck_assert_uint_eq(CALL(Buffer_ToHostBuffer, .src = buffer)->dst_size, sizeof(elements));
    expect_error(TRY(Buffer_ToHostBuffer, .src = buffer, .dst = elements, .dst_size = 15),
                 PJRT_Error_Code_INVALID_ARGUMENT, "only 15");
    CALL(Buffer_Destroy, .buffer = buffer);
    expect_error(TRY(Client_BufferFromHostBuffer, .client = client, .type = PJRT_Buffer_Type_S2),
                 PJRT_Error_Code_UNIMPLEMENTED, "int2");
    finish();
}

START_TEST(a_donated_buffer_becomes_the_result) {
    start("reference");
    PJRT_Executable *executable = compile(doubling, "");
    PJRT_Buffer *argument = upload();
    uintptr_t address = address_of(argument);
    PJRT_Buffer *result = run(executable, argument);
    ck_assert(is_deleted(argument));
    ck_assert_uint_eq(address_of(result), address);
    expect_buffer(result, FLOATS(2, 4, 6, 8));
    expect_error(try_run(executable, NULL, &argument, 1, &result), PJRT_Error_Code_INVALID_ARGUMENT,
                 "deleted or donated");
    CALL(Buffer_Destroy, .buffer = argument);
    CALL(LoadedExecutable_Destroy, .executable = executable);
    finish();
}

START_TEST(donation_spares_what_someone_else_still_sees) {
    start("reference");
    PJRT_Executable *executable = compile(doubling, "");
    PJRT_Buffer *kept = upload();
    PJRT_Buffer *result = NULL;
    PJRT_ExecuteOptions options = {.non_donatable_input_indices = (int64_t[]){0},
                                   .num_non_donatable_input_indices = 1};
    ck_assert(!try_run(executable, &options, &kept, 1, &result));
    expect_buffer(result, FLOATS(2, 4, 6, 8));
    expect_buffer(kept, FLOATS(1, 2, 3, 4));

    PJRT_Buffer *lent = upload();
    CALL(Buffer_IncreaseExternalReferenceCount, .buffer = lent);
    void *memory = CALL(Buffer_OpaqueDeviceMemoryDataPointer, .buffer = lent)->device_memory_ptr;
    expect_buffer(run(executable, lent), FLOATS(2, 4, 6, 8));
    ck_assert(is_deleted(lent));
    ck_assert_mem_eq(memory, FLOATS(1, 2, 3, 4), 4 * sizeof(float));
    CALL(Buffer_DecreaseExternalReferenceCount, .buffer = lent);
    CALL(Buffer_Destroy, .buffer = lent);
    CALL(LoadedExecutable_Destroy, .executable = executable);

    executable = compile(product, "");
    PJRT_Buffer *twice = upload();
    ck_assert(!try_run(executable, NULL, (PJRT_Buffer *[]){twice, twice}, 2, &result));
    expect_buffer(result, FLOATS(7, 10, 15, 22));
    CALL(Buffer_Destroy, .buffer = twice);
    CALL(LoadedExecutable_Destroy, .executable = executable);
    finish();
}

static void count_deletion(void *address, void *count) {
    (void)address;
    ++*(int *)count;
}

START_TEST(a_view_shares_memory_that_no_run_overwrites) {
    start("reference");
    _Alignas(64) float elements[] = {1, 2, 3, 4};
    int deletions = 0;
    PJRT_Buffer *view =
        CALL(Client_CreateViewOfDeviceBuffer, .client = client, .device_buffer_ptr = elements,
             .dims = square, .num_dims = 2, .element_type = PJRT_Buffer_Type_F32,
             .on_delete_callback = count_deletion, .on_delete_callback_arg = &deletions)
            ->buffer;
    ck_assert_uint_eq(address_of(view), (uintptr_t)elements);
    ck_assert_int_eq(deletions, 0);
    PJRT_Executable *executable = compile(doubling, "");
    expect_buffer(run(executable, view), FLOATS(2, 4, 6, 8));
    ck_assert_mem_eq(elements, FLOATS(1, 2, 3, 4), sizeof(elements));
    CALL(Buffer_Destroy, .buffer = view);
    ck_assert_int_eq(deletions, 1);
    CALL(LoadedExecutable_Destroy, .executable = executable);
    finish();
}

START_TEST(each_device_is_listed_and_runs_its_own_programs) {
    start_pair("pair:1");
    ck_assert_uint_eq(CALL(Client_Devices, .client = client)->num_devices, 2);
    ck_assert_int_eq(CALL(Device_LocalHardwareId, .device = devices[0])->local_hardware_id, 1);
    ck_assert_str_eq(CALL(DeviceDescription_Kind, .device_description = devices[1])->device_kind,
                     "Half 0 of a pair");
    PJRT_Executable *executable = compile(doubling, on_second_device);
    ck_assert_mem_eq(
        CALL(LoadedExecutable_GetDeviceAssignment, .executable = executable)->serialized_bytes,
        on_second_device + 4, 9);
    PJRT_Buffer *first = upload();
    PJRT_Buffer *second =
        CALL(Buffer_CopyToDevice, .buffer = first, .dst_device = devices[1])->dst_buffer;
    ck_assert_int_eq(CALL(Device_MemoryStats, .device = devices[1])->bytes_in_use, 16);
    PJRT_Buffer *result = NULL;
    expect_error(try_run(executable, NULL, &first, 1, &result), PJRT_Error_Code_INVALID_ARGUMENT,
                 "is on pair:1");
    expect_buffer(first, FLOATS(1, 2, 3, 4));
    expect_buffer(run(executable, second), FLOATS(2, 4, 6, 8));
    CALL(Buffer_Destroy, .buffer = second);
    CALL(LoadedExecutable_Destroy, .executable = executable);
    finish();
}

START_TEST(refusals_name_their_cause) {
    start_pair("pair");
    PJRT_Executable *executable = NULL;
    expect_error(try_compile(doubling, in_two_partitions, &executable),
                 PJRT_Error_Code_UNIMPLEMENTED, "sharded over 2 devices");
    expect_error(try_compile(doubling, "\x1a\x7f", &executable), PJRT_Error_Code_INVALID_ARGUMENT,
                 "compile options");
    expect_error(try_compile("func.func @main(%x: tensor<?xf32>) { return }", "", &executable),
                 PJRT_Error_Code_INVALID_ARGUMENT, "dynamic shape");
    expect_error(TRY(Client_CreateUninitializedBuffer, .client = client,
                     .shape_dims = (int64_t[]){1 << 20}, .shape_num_dims = 1,
                     .shape_element_type = PJRT_Buffer_Type_F32),
                 PJRT_Error_Code_RESOURCE_EXHAUSTED, "pair:0");
    finish();
}

typedef struct news {
    sem_t has_come;
    PJRT_Error *error;
} news;

static void tell(PJRT_Error *error, void *context) {
    news *self = context;
    self->error = error;
    sem_post(&self->has_come);
}

START_TEST(an_event_tells_of_the_end_and_the_error_of_its_run) {
    start_pair("pair");
    char path[4200];
    snprintf(path, sizeof(path), "%s/tenon-pair.so", pair_folder());
    void *plugin = dlopen(path, RTLD_NOW);
    atomic_int *is_busy = dlsym(plugin, "pair_is_busy");
    PJRT_Executable *executable = compile(_i ? checking : doubling, "");
    PJRT_Buffer *argument = upload();

    *is_busy = 1;
    PJRT_Buffer *result = run(executable, argument);
    PJRT_Event *event = CALL(Buffer_ReadyEvent, .buffer = result)->event;
    news told = {0};
    sem_init(&told.has_come, 0, 0);
    CALL(Event_OnReady, .event = event, .callback = tell, .user_arg = &told);
    ck_assert(!CALL(Event_IsReady, .event = event)->is_ready);
    ck_assert_int_eq(sem_trywait(&told.has_come), -1);
    *is_busy = 0;
    sem_wait(&told.has_come);
    ck_assert(CALL(Event_IsReady, .event = event)->is_ready);
    if (_i) {
        expect_error(told.error, PJRT_Error_Code_FAILED_PRECONDITION, "expect_eq_const");
        expect_error(TRY(Event_Await, .event = event), PJRT_Error_Code_FAILED_PRECONDITION, "eq");
    } else {
        ck_assert(!told.error);
    }
    CALL(Event_Destroy, .event = event);
    CALL(Buffer_Destroy, .buffer = result);
    CALL(Buffer_Destroy, .buffer = argument);
    CALL(LoadedExecutable_Destroy, .executable = executable);
    finish();
    dlclose(plugin);
}

static void *double_often(void *executable) {
    for (int round = 0; round < 20; round++) {
        PJRT_Buffer *buffer = upload();
        for (int i = 0; i < 10; i++) {
            PJRT_Buffer *next = run(executable, buffer);
            CALL(Buffer_Destroy, .buffer = buffer);
            buffer = next;
        }
        expect_buffer(buffer, FLOATS(1024, 2048, 3072, 4096));
    }
    return NULL;
}

START_TEST(threads_share_an_executable_and_leave_no_memory_in_use) {
    start("reference");
    PJRT_Executable *executable = compile(doubling, "");
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, double_often, executable), 0);
    }
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
    }
    CALL(LoadedExecutable_Destroy, .executable = executable);
    ck_assert_int_eq(CALL(Device_MemoryStats, .device = devices[0])->bytes_in_use, 0);
    finish();
}

/* The support library has the core linked in, so this program does without it. */
int main(void) {
    Suite *suite = suite_create("pjrt");
    TCase *tcase = tcase_create("pjrt");
    tcase_set_timeout(tcase, 600);
    suite_add_tcase(suite, tcase);
    tcase_add_test(tcase, the_table_is_whole_and_pins_the_version_of_stablehlo);
    tcase_add_test(tcase, an_unknown_backend_is_an_error);
    tcase_add_test(tcase, transfers_follow_strides_and_layouts);
    tcase_add_test(tcase, a_donated_buffer_becomes_the_result);
    tcase_add_test(tcase, donation_spares_what_someone_else_still_sees);
    tcase_add_test(tcase, a_view_shares_memory_that_no_run_overwrites);
    tcase_add_test(tcase, each_device_is_listed_and_runs_its_own_programs);
    tcase_add_test(tcase, refusals_name_their_cause);
    tcase_add_loop_test(tcase, an_event_tells_of_the_end_and_the_error_of_its_run, 0, 2);
    tcase_add_test(tcase, threads_share_an_executable_and_leave_no_memory_in_use);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
