// Kernels whose causes are easy to get wrong. tests/explain/foreign/test_causes.py says what is right for each.
#include <cuda_fp16.h>
#include <stdint.h>

#define KERNEL extern "C" __global__ void
#define THREAD int i = blockIdx.x * blockDim.x + threadIdx.x
#define TILE 16

// Names and types.
struct Empty {};
struct Shape { short rank; size_t pitch; };
struct Image : Empty, Shape {
  union { int both; struct { short low, high; }; };
  unsigned flag : 1;
  alignas(16) const __half *planes[3];
  uint3 size;
};
template <class T> struct Accessor { T *data_; int sizes_[2], strides_[2]; };
typedef uint8_t Byte;
#define DEFINE(name) KERNEL __launch_bounds__(64) name(Byte *__restrict__ out, Image image, int = 0, int shift = 3)
DEFINE(named) {
  __shared__ __half tile[2][TILE * 2 + 1];
  tile[0][threadIdx.x] = image.planes[1][threadIdx.x + image.pitch * image.size.y + image.both + shift];
  __syncthreads();
  out[threadIdx.x] = (float)tile[1][threadIdx.x];
}
KERNEL picked(float *out, const __grid_constant__ Image image) {
  out[threadIdx.x] = image.planes[blockIdx.x][threadIdx.x];
}
KERNEL untyped(const void *in, float (*rows)[8]) { rows[0][threadIdx.x] = ((const int16_t *)in)[threadIdx.x]; }
template <class T> __global__ void by_accessors(Accessor<T> x, Accessor<T> y) {
  THREAD;
  y.data_[i * y.strides_[0] + blockIdx.y * y.strides_[1]] = x.data_[blockIdx.y * x.strides_[0] + i * x.strides_[1]];
}

// Strides.
KERNEL transposed(float *out, int h) { THREAD; out[i * h + blockIdx.y] = 0; }
KERNEL increment(float *out, int every) { THREAD; out[i * every] = 0; }
KERNEL column(float *out, int pitch) { THREAD; out[i * pitch] = 0; }
KERNEL diagonal(float *out, int n) { THREAD; if (i < n) out[i * n] = 0; }
KERNEL shifted(float *out, int log) { THREAD; out[i << log] = 0; }
KERNEL window(float *out, const float *in, int stride, int size) {
  THREAD;
  float sum = 0;
  for (int k = 0; k < size; k++) sum += in[i * stride + k];
  out[i] = sum;
}
KERNEL row_sums(float *out, const float *in, int n) {
  THREAD;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += in[i * n + k];
  out[i] = sum;
}
KERNEL three_sizes(float *out, int a, int b, int c) { THREAD; out[i % (a * b * c) + i / (a * b * c) * 7] = 0; }
KERNEL shared_rows(float *out, int n) {
  extern __shared__ float rows[];
  rows[threadIdx.x * n + threadIdx.y] = 1;
  __syncthreads();
  out[threadIdx.x] = rows[threadIdx.x];
}
KERNEL last_thread(float *out, int n) { THREAD; if (i == n - 1) out[64 * threadIdx.x] = 0; }

// Blocks.
#define BY_COLUMNS out[threadIdx.x * 1024 + threadIdx.y] = 0
KERNEL launched(float *out) { BY_COLUMNS; }
KERNEL launched_by_fields(float *out) { BY_COLUMNS; }
KERNEL launched_by_a_wrapper(float *out) { BY_COLUMNS; }
KERNEL launched_two_ways(float *out) { BY_COLUMNS; }
KERNEL launched_as_told(float *out) { BY_COLUMNS; }
KERNEL launched_after_a_change(float *out) { BY_COLUMNS; }
KERNEL implied(float *out, int w) { out[threadIdx.y * w + blockIdx.x * 8 + threadIdx.x] = 0; }
static const int ROWS = 2 * TILE;
void launch(float *out, int n, int width) {
  { const int width = 4; launched<<<n, dim3(width / 4, ROWS)>>>(out); }
  launched_as_told<<<n, dim3(width, 8)>>>(out);
  dim3 block;
  block.x = TILE / 2u, block.y = 4;
  launched_by_fields<<<n, block>>>(out);
  launched_two_ways<<<n, dim3(8, 8)>>>(out);
  launched_two_ways<<<n, dim3(32, 8)>>>(out);
  int threads = 8;
  if (n > 64) threads *= 4;
  launched_after_a_change<<<n, dim3(threads, 8)>>>(out);
  by_accessors<__half><<<n, 128>>>({}, {});
}
void through_a_wrapper(void **arguments, int n) {
  const dim3 grid(n), block(2, 64);
  cudaLaunchKernel((void *)launched_by_a_wrapper, grid, block, arguments);
}

// Indices that are no data, and some that are.
struct Record { uint16_t scale; uint8_t low[16]; };
KERNEL bit_fields(const Record *in, float *out) {
  int64_t t = threadIdx.x;
  out[t] = in[8 * (int64_t)blockIdx.x + t % 8].low[4 * (t / 8)];
}
KERNEL by_a_constant(float *out, long start) { THREAD; out[(start + i) / 7] = 0; }
KERNEL by_an_argument(float *out, long start, long n) { THREAD; out[(start + i) % n] = 0; }
KERNEL multiplied_24(float *out) { out[__mul24(blockIdx.x, blockDim.x) + threadIdx.x] = 0; }
KERNEL permuted(float *out) { out[__byte_perm(threadIdx.x, blockIdx.x, 0x5410)] = 0; }
KERNEL broadcast(float *out) { out[32 * __shfl_sync(~0u, threadIdx.x / 32, 0) + threadIdx.x % 32] = 0; }
KERNEL through_a_float(float *out, float scale) { THREAD; out[(int)(i * scale)] = 0; }
KERNEL reversed_bits(float *out) { out[__brev(threadIdx.x) >> 22] = 0; }
KERNEL float_argument(float *out, float start) { out[(int)start + threadIdx.x] = 0; }
KERNEL row_of_a_table(float *out, const int *rows, int n) { THREAD; out[rows[i / n] * n + i % n] = 0; }
KERNEL kept_in_local_memory(float *out, int k) {
  int offsets[16];
  for (int n = 0; n < 16; n++) offsets[n] = n * threadIdx.x;
  out[offsets[k]] = 0;
}
KERNEL row_of_a_warp(const int *starts, float *out) {
  THREAD;
  for (int k = starts[i / 32] + i % 32; k < starts[i / 32 + 1]; k += 32) out[k] = 0;
}
KERNEL data_through_a_float(float *out, const float *at) { out[(int)at[threadIdx.x]] = 0; }
KERNEL data_by_a_search(float *out, const float *in) {
  int k = 0;
  while (in[k] < in[threadIdx.x + 1024]) k++;
  out[k] = 0;
}

// Runs.
KERNEL two_arrays(const uint8_t *in, float *out) {
  float sum = 0;
#pragma unroll 1
  for (int k = 0; k < 4; k++) sum += in[4 * threadIdx.x + k] * in[4096 + 4 * threadIdx.x + k];
  out[threadIdx.x] = sum;
}
KERNEL constant_rows(float *out) { for (int k = 0; k < 4; k++) (out + 9 * blockIdx.x + 4 * threadIdx.x)[k] = k; }
KERNEL rows_one_longer(float *out, size_t n) { for (int k = 0; k < 4; k++) out[threadIdx.x * (n + 1) + k] = k; }
KERNEL element_stride(char *out, long n, long step) {
  float *p = (float *)(out + 16 * (long)threadIdx.x % n * step);
  for (int k = 0; k < 4; k++) p[k] = k;
}
struct alignas(16) Pack { __half parts[8]; };
__device__ float total(const Pack &pack) {
  float sum = 0;
  for (int k = 0; k < 8; k++) sum += __half2float(pack.parts[k]);
  return sum;
}
KERNEL by_reference(const __half *in, float *out) { out[threadIdx.x] = total(((const Pack *)in)[threadIdx.x]); }
KERNEL merged_by_ptxas(float *out) {
  __shared__ float tile[1024];
  tile[threadIdx.x] = 1;
  __syncthreads();
  float *own = tile + 4 * threadIdx.x;
  out[threadIdx.x] = own[0] * own[1] + own[2] * own[3];
}
KERNEL at_the_limit(double4_32a *out) { out[threadIdx.x] = {1, 2, 3, 4}; }
KERNEL sine(float *out) { out[threadIdx.x] = sinf(out[threadIdx.x]); }
