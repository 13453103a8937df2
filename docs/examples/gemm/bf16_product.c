/* A bf16 product with an f32 result, in C99. */
#include <crosswave/crosswave.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 48, N = 96, K = 256 };

static void check(cw_status status) {
    if (status == CW_SUCCESS) return;
    fprintf(stderr, "%s\n", cw_last_error());
    exit(status == CW_NO_DEVICE ? 77 : 1);
}

/* Small integers are exact in bf16, which is the upper half of a float. */
static float value_at(int index) { return (float)(index % 7 - 3); }

static cw_tensor upload_matrix(cw_handle handle, int rows, int columns) {
    static uint16_t staging[K * N];
    const int64_t sizes[2] = {rows, columns};
    const size_t bytes = sizeof staging[0] * rows * columns;
    void* data = NULL;
    for (int index = 0; index < rows * columns; ++index) {
        const union {
            float value;
            uint32_t bits;
        } number = {value_at(index)};
        staging[index] = (uint16_t)(number.bits >> 16);
    }
    check(cw_allocate(handle, bytes, &data)); /* or hipMalloc, or cudaMalloc */
    check(cw_copy(handle, data, staging, bytes, NULL));
    check(cw_stream_synchronize(handle, NULL));
    return cw_make_tensor(data, CW_BF16, 2, sizes, NULL);
}

int main(void) {
    static float result[M][N];
    const int64_t sizes[2] = {M, N};
    cw_handle handle = NULL;
    void* output = NULL;
    void* workspace = NULL;
    size_t workspace_bytes = 0;
    cw_gemm_args args;
    int wrong = 0;

    check(cw_create(&handle, 0));
    check(cw_allocate(handle, sizeof result, &output));
    cw_gemm_args_init(&args);
    args.a = upload_matrix(handle, M, K);
    args.b = upload_matrix(handle, K, N);
    args.d = cw_make_tensor(output, CW_F32, 2, sizes, NULL);

    check(cw_gemm_workspace_size(handle, &args, &workspace_bytes));
    check(cw_allocate(handle, workspace_bytes, &workspace));
    check(cw_gemm(handle, &args, workspace, workspace_bytes, NULL));
    check(cw_copy(handle, result, output, sizeof result, NULL));
    check(cw_stream_synchronize(handle, NULL));

    for (int row = 0; row < M; ++row) {
        for (int column = 0; column < N; ++column) {
            float sum = 0;
            for (int k = 0; k < K; ++k) sum += value_at(row * K + k) * value_at(k * N + column);
            wrong += result[row][column] != sum;
        }
    }
    printf("%s on %s: %d of %d elements wrong\n", cw_last_instance(), cw_get_device_info(handle)->name, wrong, M * N);

    check(cw_free(handle, workspace));
    check(cw_free(handle, output));
    check(cw_free(handle, args.b.data));
    check(cw_free(handle, args.a.data));
    cw_destroy(handle);
    return wrong != 0;
}
