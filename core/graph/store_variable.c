#include <tenon/store.h>

tn_value tn_store_variable(tn_graph *graph, const tn_store *store, const char *name) {
    tn_tensor *tensor = tn_store_find(store, name);
    if (!tensor) {
        return tn_graph_fail(graph, "the store has no tensor named '%s'", name ? name : "");
    }
    return tn_variable(graph, name, tensor);
}
