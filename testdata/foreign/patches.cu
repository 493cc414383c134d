// Kernels that get a patch, and below them some that must not. Each takes (out, in, n), and is run by 8 threads.
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void

// Promises.

KERNEL row_sum(float *__restrict__ out, const float *__restrict__ in, const int n) {
  int r = threadIdx.x;
  if (r >= 7) return;  // a } in a comment
  float body = 0;
  for (int j = 0; j < n; j++) body += in[r * n + j];
  out[r] = body + '}';
}
KERNEL one_line(float *out, const float *in, int n) { for (int k = 0; k < 4; k++) out[(int)threadIdx.x * 2 * n + k] = n; }
KERNEL __launch_bounds__(64) through_tile(float *const __restrict__ out, const float *__restrict__ in, int n) {
  __shared__ float tile[8];
  extern __shared__ float more[];
  const float *p = in + (int)threadIdx.x * n;
#if __CUDA_ARCH__ >= 800
  tile[threadIdx.x] = p[0] + p[1] * p[2] + p[3];
#else
  tile[threadIdx.x] = 0;
#endif
  more[threadIdx.x] = n;
  __syncthreads();
  n += 1;
  out[threadIdx.x] = tile[7 - threadIdx.x] + more[threadIdx.x ^ 1] + n;
}
template <class T, int Count> __global__ void generic(T *__restrict__ out, const T *__restrict__ in, int n) {
  for (int k = 0; k < Count; k++) out[Count * (size_t)threadIdx.x + k] = in ? in[(long)threadIdx.x * n + k] : T(k + 1);
}
template __global__ void generic<float, 4>(float *, const float *, int);
template __global__ void generic<short, 2>(short *, const short *, int);

// Copies of a loop.

KERNEL may_overlap(float *out, const float *in, int n) {
  auto *row = in + (int)threadIdx.x * 64;
  for (int j = 0; j < n; j++) {
    int at = threadIdx.x * 64 + j;
    out[at] = 2 * row[j];
    out[at] += 1;
  }
}
template <class T> __device__ void scale(T *y, const T *x, int first, int last) {
#pragma unroll 4
  for (int j = first; j <= last; ++j) y[j] = (float)x[j] * (j + 1);
}
KERNEL halves(__half *__restrict__ out, const __half *__restrict__ in, int n) {
  scale(out + 64 * threadIdx.x, in + 64 * threadIdx.x, 4, n + 3);
}
KERNEL guarded(__half *out, const __half *in, int n) {
  const int first = 4 * threadIdx.x - 4;
  int k;
  for (k = 0; k < 4; k++) {
    if (first + k >= (unsigned)(2 * n)) continue;
    out[first + k] = k + 1.0f + n;
  }
}

KERNEL may_wrap(float *out, const float *in, int n) {
#pragma unroll
  for (unsigned k = 0; k < 4 && k < n; k++) out[threadIdx.x * (n & 15) + k] = k + 1;
}

KERNEL rolled(short *out, const short *in, int n) {
  int x = 4 * threadIdx.x;
#pragma unroll 1
  for (int k = 0; k < 4; k++) {
    if (x + k >= 3 * n) break;
    out[x + k] = in[x + k] / 3;
  }
}
KERNEL huge_limit(short *out, const short *in, int n) {
  const int first = 64 * threadIdx.x + 16, end = first + n, limit = n == 10 ? 0x7ffffff8 : n;
#pragma unroll 1
  for (int j = 0; j < limit; j++) {
    if (first + j >= end) break;
    out[first + j] = j;
  }
}
KERNEL with_remainder(float *out, const float *in, int n) {
  for (int i = 4 * threadIdx.x; i < 5 * n; i += 4 * blockDim.x) {
    for (int k = 0; k < 4 && i + k < 5 * n; k++) out[i + k] = 2 * in[i + k];
  }
}
KERNEL wrapped_guard(float *out, const float *in, int n) {
  const unsigned first = n == 8 ? 1 : n - 11;
  for (int j = 0; j < 4; j++)
    if (first + j > 0) out[4 * threadIdx.x + j] = j + n;
}
KERNEL through_reference(float *out, float *in, int n) {
  if (threadIdx.x) return;
  auto &&gain = in[0];
  for (int j = 0; j < n; j++) out[j] += gain;
}
__constant__ int lane = 5;
#define GAIN lane
#define UNROLL _Pragma("unroll")
KERNEL hidden_name(float *out, const float *in, int n) {
  UNROLL
  for (int j = 0; j < 4; j++) out[64 * threadIdx.x + j] = in[64 * threadIdx.x + j] * (n == 9 ? GAIN : 2);
}

// Neighbours in straight code.

KERNEL rotate(__half *out, const __half *in, int n) {
  int even = (int)threadIdx.x * 2 * n, odd = even + 1;
  float re = in[even];  // real
  float im = in[odd];
  out[even] = re - im; out[odd] = re + im;
}
KERNEL pairs(__half2 *__restrict__ out, const __half2 *__restrict__ in, int n) {
  int i = 2 * threadIdx.x;
  out[i] = __hadd2(in[i], in[i]);
  out[i + 1] = __hadd2(in[i + 1], in[i + 1]);
}

KERNEL interleaved(float *out, const float *in, int n) {
  int i = 64 * threadIdx.x;
  out[i] = in[i] + n;
  out[i + 1] = in[i + 1] * 2;
}
KERNEL guessed(__half *out, const __half *in, int n) {
  int first, second;
  first = 16 * threadIdx.x, second = first + 1;
  float a = in[first], b = in[second];
  out[first] = a * n;
  out[second] = b + n;
}

// No patch.

KERNEL no_carried(__half *out, const __half *in, int n) {
  for (int j = 0; j < 8; j++) out[16 * threadIdx.x + j] = (float)out[16 * threadIdx.x + (j * n & 7)] + 1;
}
KERNEL no_sometimes(__half *out, const __half *in, int n) {
  for (int j = 0; j < 4; j++)
    if (n >> j & 1) out[4 * threadIdx.x + j] = (float)n * j;
}
KERNEL no_shuffle(__half *out, const __half *in, int n) {
  for (int j = 0; j < 4; j++) out[4 * threadIdx.x + j] = __shfl_xor_sync(255, (float)(j * n + threadIdx.x), 1);
}
#define NOTE(j) out[(j) * n] = 0.0f
#define SKIP(j) if (j == n) continue
KERNEL no_hidden_exit(__half *out, const __half *in, int n) {
#pragma unroll
  for (int j = 0; j < 4; j++) {
    SKIP(j);
    if (j > n) break;
    out[4 * threadIdx.x + j] = (float)n * j;
  }
}
KERNEL no_hidden_overlap(__half *out, const __half *in, int n) {
  out[2 * threadIdx.x] = (float)n;
  NOTE(1);
  out[2 * threadIdx.x + 1] = n + 1.0f;
}
KERNEL no_warning(float *out, const float *in, unsigned n) {
  for (int j = 0; j < 4; j++)
    if (j <= n) out[j] = in[j];
}
__device__ float gain;
KERNEL no_bare_load(float *out, const float *in, int n) {
  for (int j = 0; j < 4; j++) out[j] = in[j] * in[j] * gain;
}
#define HOST_DEVICE __host__ __device__
HOST_DEVICE void copy(float *out, const float *in) {
  for (int j = 0; j < 4; j++) out[j] = in[j];
}
KERNEL no_host_side(float *out, const float *in, int n) { copy(out, in); }
KERNEL no_hidden_store(__half *out, const __half *in, int n) {
  float sum = 0;
  for (int j = 0; j < 4; j++) {
    sum += (float)in[4 * threadIdx.x + j];
    NOTE(j);
  }
  out[threadIdx.x] = sum;
}
