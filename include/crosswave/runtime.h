/* Memory, streams, graphs and timers for programs that want one source for every back end.
 * No operation needs these: pointers and streams from HIP, CUDA or a framework work as they are. */
#ifndef CROSSWAVE_RUNTIME_H
#define CROSSWAVE_RUNTIME_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The major release of HIP or CUDA that the library was built with; 0 for the emulator. A process should hold only one
 * HIP runtime, since a stream of one means nothing to another. */
CW_API int32_t cw_runtime_major_version(void);
/* The data pointers of the tensors that this thread's latest operation writes, for a framework that tracks writes.
 * It is a list function, as cw_list_operations is. */
CW_API cw_status cw_last_outputs(const void** outputs, size_t capacity, size_t* count);

/* Device memory, aligned to CW_WORKSPACE_ALIGNMENT. Zero bytes give a null pointer. */
CW_API cw_status cw_allocate(cw_handle handle, size_t bytes, void** pointer);
/* Pinned host memory that kernels reach through the same pointer. */
CW_API cw_status cw_allocate_mapped(cw_handle handle, size_t bytes, void** pointer);
CW_API cw_status cw_free(cw_handle handle, void* pointer);
CW_API cw_status cw_free_mapped(cw_handle handle, void* pointer);

/* Copies in any direction, in stream order. Synchronise before the host reads the result. */
CW_API cw_status cw_copy(cw_handle handle, void* destination, const void* source, size_t bytes, cw_stream stream);
CW_API cw_status cw_fill(cw_handle handle, void* destination, uint8_t byte, size_t bytes, cw_stream stream);
/* One kernel that does nothing: the floor under any operation's latency. */
CW_API cw_status cw_launch_empty(cw_handle handle, cw_stream stream);

CW_API cw_status cw_stream_create(cw_handle handle, cw_stream* stream);
CW_API cw_status cw_stream_destroy(cw_handle handle, cw_stream stream);
CW_API cw_status cw_stream_synchronize(cw_handle handle, cw_stream stream);
/* Waits for every stream of the device. */
CW_API cw_status cw_device_synchronize(cw_handle handle);

/* Between begin and end, work given to the stream (not the default one) is recorded instead of run. */
typedef struct cw_graph_state* cw_graph;
CW_API cw_status cw_capture_begin(cw_handle handle, cw_stream stream);
CW_API cw_status cw_capture_end(cw_handle handle, cw_stream stream, cw_graph* graph);
CW_API cw_status cw_graph_launch(cw_handle handle, cw_graph graph, cw_stream stream);
CW_API cw_status cw_graph_destroy(cw_handle handle, cw_graph graph);

/* Device timers. The emulator has none, and answers CW_UNSUPPORTED. */
typedef struct cw_event_state* cw_event;
CW_API cw_status cw_event_create(cw_handle handle, cw_event* event);
CW_API cw_status cw_event_record(cw_handle handle, cw_event event, cw_stream stream);
/* Waits for `stop`. */
CW_API cw_status cw_event_elapsed(cw_handle handle, cw_event start, cw_event stop, double* microseconds);
CW_API cw_status cw_event_destroy(cw_handle handle, cw_event event);

#ifdef __cplusplus
}
#endif
#endif
