#include "backends/kit/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/queue.h>

enum { BUCKETS = 1024, MOST_THREADS = 32, COMPILER_STACK_BYTES = 8 << 20 };

typedef enum progress { WAITING, COMPILING, COMPILED } progress;

typedef struct entry {
    tn_pooled_kernel kernel; /* first, so that a kernel is its entry */
    uint64_t hash;
    size_t length; /* of the source */
    size_t users;
    progress progress;
    bool is_loaded;
    LIST_ENTRY(entry) in_bucket;
    TAILQ_ENTRY(entry) in_unused;
    max_align_t state[];
} entry;

/* The kernels that one thread has acquired and not yet finished, once for each time. It counts as a
 * user of each. Only that thread changes the list, with the lock, while its helpers compile. */
typedef struct batch {
    tn_kernel_pool *pool;
    pthread_t thread;
    entry **entries;
    size_t count;
    size_t capacity;
    size_t next_to_compile;
    pthread_t helpers[MOST_THREADS];
    size_t helper_count;
    size_t idle_helpers;
    bool is_complete; /* no kernel will be added, so idle helpers end */
    LIST_ENTRY(batch) in_pool;
} batch;

struct tn_kernel_pool {
    tn_kernel_pool_options options;
    LIST_HEAD(, entry) buckets[BUCKETS];
    TAILQ_HEAD(, entry) unused; /* all are loaded; the oldest is first */
    size_t unused_count;
    uint64_t loaded_count;

    /* Guards all that compiling shares: the batches and each entry's progress. */
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    pthread_cond_t has_compiled;
    LIST_HEAD(, batch) batches;
};

/* ---- Entries ---- */

static void drop_image(tn_pooled_kernel *kernel) {
    free(kernel->image);
    kernel->image = NULL;
    kernel->image_bytes = 0;
}

static void destroy(tn_kernel_pool *pool, entry *self) {
    const tn_kernel_compiler *compiler = &pool->options.compiler;
    LIST_REMOVE(self, in_bucket);
    compiler->destroy(compiler->context, &self->kernel);
    free(self->kernel.image);
    free(self->kernel.source);
    free(self);
}

static void add_user(tn_kernel_pool *pool, entry *self) {
    if (self->users++ == 0 && self->is_loaded) {
        TAILQ_REMOVE(&pool->unused, self, in_unused);
        pool->unused_count--;
    }
}

static void drop_user(tn_kernel_pool *pool, entry *self) {
    if (--self->users > 0) {
        return;
    }
    if (!self->is_loaded) {
        destroy(pool, self);
        return;
    }
    TAILQ_INSERT_TAIL(&pool->unused, self, in_unused);
    pool->unused_count++;
}

static entry *find_or_add(tn_kernel_pool *pool, char *source, const void *state) {
    size_t length = strlen(source);
    uint64_t hash = tn_cache_hash(0, source, length);
    entry *self = NULL;
    LIST_FOREACH(self, &pool->buckets[hash % BUCKETS], in_bucket) {
        if (self->hash == hash && strcmp(self->kernel.source, source) == 0) {
            free(source);
            return self;
        }
    }
    size_t state_bytes = pool->options.compiler.state_bytes;
    self = calloc(1, sizeof *self + state_bytes);
    if (!self) {
        free(source);
        return NULL;
    }
    self->kernel = (tn_pooled_kernel){.source = source, .state = self->state};
    self->hash = hash;
    self->length = length;
    memcpy(self->state, state, state_bytes);
    LIST_INSERT_HEAD(&pool->buckets[hash % BUCKETS], self, in_bucket);
    return self;
}

/* ---- Compiling, with the lock held ---- */

static void restore_or_compile(const tn_kernel_pool_options *options, tn_pooled_kernel *kernel) {
    const tn_kernel_compiler *compiler = &options->compiler;
    kernel->image = tn_cache_load(options->cache, kernel->source, &kernel->image_bytes);
    if (kernel->image && (!compiler->restore || compiler->restore(compiler->context, kernel))) {
        return;
    }
    drop_image(kernel);
    compiler->compile(compiler->context, kernel);
    if (kernel->image) {
        tn_cache_store(options->cache, kernel->source, kernel->image, kernel->image_bytes);
    }
}

static void compile_waiting(batch *own) {
    tn_kernel_pool *pool = own->pool;
    while (own->next_to_compile < own->count) {
        entry *self = own->entries[own->next_to_compile++];
        if (self->progress != WAITING) {
            continue;
        }
        self->progress = COMPILING;
        pthread_mutex_unlock(&pool->lock);
        restore_or_compile(&pool->options, &self->kernel);
        pthread_mutex_lock(&pool->lock);
        self->progress = COMPILED;
        pthread_cond_broadcast(&pool->has_compiled);
    }
}

static void *help(void *context) {
    batch *own = context;
    tn_kernel_pool *pool = own->pool;
    pthread_mutex_lock(&pool->lock);
    for (compile_waiting(own); !own->is_complete; compile_waiting(own)) {
        own->idle_helpers++;
        pthread_cond_wait(&pool->has_work, &pool->lock);
        own->idle_helpers--;
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* For a new kernel. If there is no helper to be had, the batch's own thread will compile it. */
static void call_helper(batch *own) {
    pthread_cond_broadcast(&own->pool->has_work);
    pthread_attr_t attributes;
    if (own->idle_helpers >= own->count - own->next_to_compile ||
        own->helper_count + 1 >= (size_t)own->pool->options.threads ||
        pthread_attr_init(&attributes) != 0) {
        return;
    }
    pthread_attr_setstacksize(&attributes, COMPILER_STACK_BYTES);
    own->helper_count +=
        pthread_create(&own->helpers[own->helper_count], &attributes, help, own) == 0;
    pthread_attr_destroy(&attributes);
}

/* Waits for what they have begun. They begin nothing more. */
static void dismiss_helpers(batch *own) {
    tn_kernel_pool *pool = own->pool;
    own->is_complete = true;
    own->next_to_compile = own->count;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    while (own->helper_count > 0) {
        pthread_join(own->helpers[--own->helper_count], NULL);
    }
    pthread_mutex_lock(&pool->lock);
    own->is_complete = false;
    own->next_to_compile = 0;
}

static int compare_lengths(const void *a, const void *b) {
    size_t first = (*(entry *const *)a)->length;
    size_t second = (*(entry *const *)b)->length;
    return (first < second) - (first > second);
}

/* The longest go first, so that none is left to compile alone at the end. */
static void compile_batch(batch *own) {
    if (own->next_to_compile < own->count) {
        qsort(own->entries + own->next_to_compile, own->count - own->next_to_compile,
              sizeof(entry *), compare_lengths);
    }
    compile_waiting(own);
    dismiss_helpers(own);
    for (size_t i = 0; i < own->count; i++) {
        while (own->entries[i]->progress != COMPILED) {
            pthread_cond_wait(&own->pool->has_compiled, &own->pool->lock);
        }
    }
}

/* ---- Batches ---- */

/* The calling thread's, or NULL. */
static batch *find_batch(tn_kernel_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    batch *own = LIST_FIRST(&pool->batches);
    while (own && !pthread_equal(own->thread, pthread_self())) {
        own = LIST_NEXT(own, in_pool);
    }
    pthread_mutex_unlock(&pool->lock);
    return own;
}

static batch *start_batch(tn_kernel_pool *pool) {
    batch *own = calloc(1, sizeof *own);
    if (!own) {
        return NULL;
    }
    own->pool = pool;
    own->thread = pthread_self();
    pthread_mutex_lock(&pool->lock);
    LIST_INSERT_HEAD(&pool->batches, own, in_pool);
    pthread_mutex_unlock(&pool->lock);
    return own;
}

static void end_batch(tn_kernel_pool *pool, batch *own) {
    pthread_mutex_lock(&pool->lock);
    LIST_REMOVE(own, in_pool);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < own->count; i++) {
        drop_user(pool, own->entries[i]);
    }
    free(own->entries);
    free(own);
}

static bool make_room(batch *own) {
    if (own->count < own->capacity) {
        return true;
    }
    size_t capacity = 2 * own->capacity + 64;
    entry **entries = realloc(own->entries, capacity * sizeof(entry *));
    if (!entries) {
        return false;
    }
    own->entries = entries;
    own->capacity = capacity;
    return true;
}

static bool add_to_batch(tn_kernel_pool *pool, entry *self) {
    batch *own = find_batch(pool);
    own = own ? own : start_batch(pool);
    pthread_mutex_lock(&pool->lock);
    bool has_room = own && make_room(own);
    if (has_room) {
        own->entries[own->count++] = self;
        add_user(pool, self);
    }
    if (has_room && self->progress == WAITING) {
        call_helper(own);
    }
    pthread_mutex_unlock(&pool->lock);
    return has_room;
}

/* A program whose `prepare` failed is never finished. Its thread's next must not inherit it. */
static void take_from_batch(tn_kernel_pool *pool, entry *self) {
    batch *own = find_batch(pool);
    for (size_t i = 0; own && i < own->count; i++) {
        if (own->entries[i] == self) {
            pthread_mutex_lock(&pool->lock);
            dismiss_helpers(own);
            own->entries[i] = own->entries[--own->count];
            pthread_mutex_unlock(&pool->lock);
            self->users--;
            return;
        }
    }
}

void tn_kernel_pool_compile(tn_kernel_pool *pool) {
    batch *own = find_batch(pool);
    if (own) {
        pthread_mutex_lock(&pool->lock);
        compile_batch(own);
        pthread_mutex_unlock(&pool->lock);
    }
}

/* ---- The serial calls ---- */

static int32_t count_processors(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

tn_kernel_pool *tn_kernel_pool_new(const tn_kernel_pool_options *options) {
    tn_kernel_pool *pool = calloc(1, sizeof *pool);
    if (!pool) {
        return NULL;
    }
    int32_t threads = options->threads > 0 ? options->threads : count_processors();
    pool->options = *options;
    pool->options.threads = threads < MOST_THREADS ? threads : MOST_THREADS;
    TAILQ_INIT(&pool->unused);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_work, NULL);
    pthread_cond_init(&pool->has_compiled, NULL);
    return pool;
}

void tn_kernel_pool_free(tn_kernel_pool *pool) {
    if (!pool) {
        return;
    }
    for (batch *left = LIST_FIRST(&pool->batches), *next = NULL; left; left = next) {
        next = LIST_NEXT(left, in_pool);
        pthread_mutex_lock(&pool->lock);
        dismiss_helpers(left);
        pthread_mutex_unlock(&pool->lock);
        free(left->entries);
        free(left);
    }
    for (size_t i = 0; i < BUCKETS; i++) {
        for (entry *self = LIST_FIRST(&pool->buckets[i]), *next = NULL; self; self = next) {
            next = LIST_NEXT(self, in_bucket);
            destroy(pool, self);
        }
    }
    pthread_cond_destroy(&pool->has_work);
    pthread_cond_destroy(&pool->has_compiled);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

tn_pooled_kernel *tn_kernel_pool_acquire(tn_kernel_pool *pool, char *source, const void *state) {
    entry *self = find_or_add(pool, source, state);
    if (!self) {
        return NULL;
    }
    add_user(pool, self);
    if (!self->is_loaded && !add_to_batch(pool, self)) {
        drop_user(pool, self);
        return NULL;
    }
    return &self->kernel;
}

void tn_kernel_pool_release(tn_kernel_pool *pool, tn_pooled_kernel *kernel) {
    entry *self = (entry *)kernel;
    if (!self->is_loaded) {
        take_from_batch(pool, self);
    }
    drop_user(pool, self);
    if (pool->unused_count > pool->options.most_unused) {
        entry *oldest = TAILQ_FIRST(&pool->unused);
        TAILQ_REMOVE(&pool->unused, oldest, in_unused);
        pool->unused_count--;
        destroy(pool, oldest);
    }
}

static tn_code load(tn_kernel_pool *pool, entry *self) {
    const tn_kernel_compiler *compiler = &pool->options.compiler;
    tn_code code = compiler->load(compiler->context, &self->kernel);
    if (code != TN_OK) {
        pool->options.host->log(TN_LOG_DEBUG, "this kernel failed:\n%s", self->kernel.source);
        return code;
    }
    drop_image(&self->kernel);
    self->is_loaded = true;
    pool->loaded_count++;
    return TN_OK;
}

tn_code tn_kernel_pool_finish(tn_kernel_pool *pool) {
    batch *own = find_batch(pool);
    if (!own) {
        return TN_OK;
    }
    tn_kernel_pool_compile(pool);
    tn_code code = TN_OK;
    for (size_t i = 0; i < own->count && code == TN_OK; i++) {
        code = own->entries[i]->is_loaded ? TN_OK : load(pool, own->entries[i]);
    }
    end_batch(pool, own);
    return code;
}

tn_code tn_kernel_pool_require(tn_kernel_pool *pool, tn_pooled_kernel *kernel) {
    entry *self = (entry *)kernel;
    if (self->is_loaded) {
        return TN_OK;
    }
    return add_to_batch(pool, self)
               ? tn_kernel_pool_finish(pool)
               : pool->options.host->fail(TN_OUT_OF_MEMORY, "the host is out of memory");
}

uint64_t tn_kernel_pool_count(const tn_kernel_pool *pool) {
    return pool->loaded_count;
}
