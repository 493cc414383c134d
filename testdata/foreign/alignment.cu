// Wide accesses, by the start of their kernel's name: bad_ faults, needs_ faults for some arguments, and ok_ is sound.
// Each runs as two blocks of 32 threads.
#include <cuda_fp16.h>

#define KERNEL(name) extern "C" __global__ void name(const float *__restrict__ a, float4 *__restrict__ out, int n)
#define ID (blockIdx.x * 32 + threadIdx.x)
#define FLAT (int)(blockIdx.x * blockDim.x + threadIdx.x)
#define LOAD(p) (*(const float4 *)(p))

KERNEL(bad_pitch) { out[ID] = LOAD(a + (size_t)blockIdx.x * 129 + 4 * threadIdx.x); }
KERNEL(bad_step_of_three) { if (ID < n) out[ID] = LOAD(a + 3 * ID); }
KERNEL(bad_whatever_the_pitch) { out[ID] = LOAD(a + blockIdx.x * n + threadIdx.x); }
KERNEL(bad_next_to_an_aligned_one) { out[ID] = LOAD(a + 4 * ID), out[64 + ID] = LOAD(a + 4 * ID + 1); }
KERNEL(bad_in_one_thread) { out[ID] = LOAD(a + 4 * ID); if (threadIdx.x == 29) out[64 + ID] = LOAD(a + threadIdx.x); }
KERNEL(bad_store) { ((float2 *)((float *)out + 3 * ID))[0] = make_float2(n, n); }
KERNEL(bad_scalar) { out[ID].x = *(const float *)((const char *)a + 6 * ID); }
KERNEL(bad_half_pair) { *(__half2 *)&out[ID] = *(const __half2 *)((const __half *)a + ID); }
KERNEL(bad_atomic) { atomicAdd((unsigned long long *)((int *)out + ID), 1); }
KERNEL(bad_second_turn) {
#pragma unroll 1
  for (int y = 0; y < n; y++) out[64 * y + ID] = LOAD(a + 130 * y + 4 * threadIdx.x);
}
KERNEL(bad_unrolled) { for (int y = 0; y < n; y++) out[64 * y + ID] = LOAD(a + 130 * y + 4 * threadIdx.x); }
KERNEL(bad_after_either_test) { if (threadIdx.x < 8 || n > 3) out[ID] = LOAD(a + ID); }
KERNEL(bad_in_rows_of_threads) { out[ID] = LOAD(a + threadIdx.x / 24 * 97 + threadIdx.x % 24 * 4); }
KERNEL(bad_in_rows_of_the_grid) { out[ID] = LOAD(a + FLAT / 40 * 161 + FLAT % 40 * 4); }
KERNEL(bad_in_rows_by_a_long_index) {
  size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = LOAD(a + i / 40 * 161 + i % 40 * 4);
}
KERNEL(ok_in_rows_by_a_long_index) {
  size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = LOAD(a + i / 40 * 164 + i % 40 * 4);
}
KERNEL(bad_in_rows_of_a_power_of_two) { out[ID] = LOAD(a + FLAT / 32 * 130 + FLAT % 32 * 4); }
KERNEL(bad_in_rows_of_a_grid_stride) {
  for (int i = FLAT; i < 8 * n; i += blockDim.x * gridDim.x) out[i] = LOAD(a + i / 50 * 201 + i % 50 * 4);
}
KERNEL(bad_in_later_threads) { if (threadIdx.x >= 24) out[ID] = LOAD(a + threadIdx.x); }
KERNEL(bad_in_the_last_block) { out[ID] = LOAD(a + 4 * ID); if (blockIdx.x == gridDim.x - 1) out[64 + ID] = LOAD(a + 2); }
KERNEL(bad_from_a_loaded_start) { out[ID] = LOAD(a + __float_as_int(a[blockIdx.x]) + threadIdx.x); }
KERNEL(bad_padded_tile) {
  __shared__ __align__(16) float tile[32][33];
  for (int r = 0; r < 32; r++) tile[r][threadIdx.x] = a[r * 32 + threadIdx.x];
  __syncthreads();
  out[ID] = LOAD(&tile[threadIdx.x][0]);
}
KERNEL(bad_under_a_test_of_data) {
  extern __shared__ __align__(16) float dynamic[];
  if (a[ID] >= 0) *(float4 *)(dynamic + 4 * threadIdx.x + 2) = make_float4(n, n, n, n);
}
KERNEL(bad_local) {
  __align__(16) float own[40];
  for (int k = 0; k < 40; k++) own[k] = a[k];
  out[ID] = LOAD(own + threadIdx.x);
}
KERNEL(bad_copy) {
  __shared__ __align__(16) float tile[32][6];
  unsigned to = __cvta_generic_to_shared(tile[threadIdx.x]);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(to), "l"(a + 4 * ID));
}

KERNEL(needs_pitch) { out[ID] = LOAD(a + (size_t)blockIdx.x * n + 4 * threadIdx.x); }
KERNEL(needs_a_clamped_start) { out[ID] = LOAD(a + min(4 * (int)threadIdx.x, n - 4)); }
KERNEL(needs_start) { out[ID] = LOAD(a + n + 4 * ID); }
KERNEL(needs_pitch_of_a_loaded_row) { out[ID] = LOAD(a + (size_t)(__float_as_int(a[ID]) & 1) * n); }
KERNEL(needs_more_than_it_tests) { if (n % 2 == 0) out[ID] = LOAD(a + blockIdx.x * n + 4 * threadIdx.x); }
KERNEL(needs_a_shifted_pointer) { out[ID] = LOAD(a + 4 * ID + 1); }

KERNEL(ok_cast) { out[ID] = ((const float4 *)a)[ID]; }
KERNEL(ok_pitch_in_vectors) { out[ID] = ((const float4 *)a)[blockIdx.x * n + threadIdx.x]; }
KERNEL(ok_in_rows_of_the_grid) { out[ID] = LOAD(a + FLAT / 40 * 164 + FLAT % 40 * 4); }
KERNEL(ok_rounded) { out[ID] = LOAD(a + ((ID * n) & ~3)); }
KERNEL(ok_grid_stride) { for (int i = 4 * ID; i < n; i += 4 * blockDim.x * gridDim.x) out[i / 4] = LOAD(a + i); }
KERNEL(ok_every_fourth_thread) { if (threadIdx.x % 4 == 0) out[ID] = LOAD(a + ID); }
KERNEL(ok_first_thread) { if (ID == 0) out[0] = LOAD(a + 3 * ID); }
KERNEL(ok_tests_the_pitch) { if (n % 4 == 0) out[ID] = LOAD(a + blockIdx.x * n + 4 * threadIdx.x); }
KERNEL(ok_leaves_early) { if (n & 3) return; out[ID] = LOAD(a + blockIdx.x * n + 4 * threadIdx.x); }
KERNEL(ok_tests_the_address) {
  const float *p = a + blockIdx.x * 129 + 3 * threadIdx.x;
  out[ID] = (size_t)p % 16 == 0 ? LOAD(p) : make_float4(p[0], p[1], p[2], 0);
}
KERNEL(ok_tests_a_loaded_address) {
  const float *p = a + (size_t)(__float_as_int(a[ID]) & 1) * n;
  if ((size_t)p % 16 == 0) out[ID] = LOAD(p);
}
KERNEL(ok_tests_a_shifted_pointer) { if ((size_t)(a + 1) % 16 == 0) out[ID] = LOAD(a + 1 + 4 * ID); }
KERNEL(ok_peels) {
  const float *p = a + blockIdx.x * 129;
  p += -(size_t)p % 16 / 4;
  out[ID] = LOAD(p + 4 * threadIdx.x);
}
KERNEL(ok_peels_in_a_loop) {
  const float *p = a + 3 * ID;
  float head = 0;
  while ((size_t)p % 16) head += *p++;
  out[ID] = LOAD(p), out[64 + ID].x = head;
}
KERNEL(ok_every_fourth_turn) {
#pragma unroll 1
  for (int i = 0; i < n; i++)
    if (i % 4 == 0) out[64 * i + ID] = LOAD(a + i);
}
KERNEL(ok_loaded_index) { out[ID] = LOAD(a + (__float_as_int(a[ID]) & 1) * 4); }
KERNEL(ok_padded_by_a_vector) {
  __shared__ __align__(16) float tile[32][36];
  for (int r = 0; r < 32; r++) tile[r][threadIdx.x] = a[r * 32 + threadIdx.x];
  __syncthreads();
  out[ID] = LOAD(&tile[threadIdx.x][0]);
}
