// Kernels with and without findings. A line that has one says `finds CODE`, then words that the entry must contain.
#include <cuda_fp16.h>
#define I (blockIdx.x * blockDim.x + threadIdx.x)
struct Table { long v[64]; };
struct Body { float x, y, z, mass, vx, vy, vz, charge, age; };

__global__ void transpose(float *out, const float *in, int w, int h) {
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
  float v = in[y * w + x];
  out[x * h + y] = v;  // finds uncoalesced; 4*threadIdx.x*h; shared memory
}
__global__ void chunks(const float *__restrict__ a, float *__restrict__ o) {
  size_t base = (size_t)I * 1024;
  for (int k = 0; k < 1024; k++) o[base + k] = 2 * a[base + k];  // finds uncoalesced; 4,096 bytes; neighbouring elements
}
__global__ void row_sums(const float *in, float *out, int n) {
  float sum = 0;
  for (int k = 0; k < n; k++) sum += in[I * n + k];  // finds uncoalesced; a row to a warp
  out[I] = sum;
}
__global__ void product(const float *a, const float *b, float *c, int n) {
  int row = I, column = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];  // finds uncoalesced; threadIdx.y; swap
  c[row * n + column] = sum;
}
__global__ void masses(const Body *bodies, float *out) {
  out[I] = bodies[I].mass;  // finds uncoalesced; each field of Body
}
__global__ void tiled(const float *in, float *out, int n) {
  __shared__ float tile[32][32];
  int x = threadIdx.x, y = threadIdx.y, left = 32 * blockIdx.x, top = 32 * blockIdx.y;
  tile[y][x] = in[(top + y) * n + left + x];
  __syncthreads();
  out[(left + y) * n + top + x] = tile[x][y];  // finds bank-conflicts; 32-way; tile[32][33]; no conflict
}
__global__ void wide_rows(const float4 *in, float *out) {
  __shared__ __align__(16) float rows[32][64];
  for (int r = 0; r < 16; r++) ((float4 *)rows[2 * r + threadIdx.x / 16])[threadIdx.x % 16] = in[32 * r + threadIdx.x];
  __syncthreads();
  float sum = 0;
#pragma unroll 1
  for (int k = 0; k < 64; k++) sum += rows[threadIdx.x][k];  // finds bank-conflicts; rows[32][68]
  out[I] = sum;
}
__global__ void merged_rows(const float *in, float *out) {
  __shared__ float rows[32][32];
  for (int r = 0; r < 32; r++) rows[r][threadIdx.x] = in[blockIdx.x + r];
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < 32; k++) sum += rows[threadIdx.x][k];  // finds bank-conflicts; rows[32][33]; no conflict
  out[I] = sum;
}
template <class T> __global__ void doubled(T *a, int n) {
  for (int i = I; i < n; i += gridDim.x * blockDim.x) a[i] = a[i] + a[i];  // finds not-vectorized; neighbouring elements
}
template __global__ void doubled(float *, int);
template __global__ void doubled(short *, int);
template __global__ void doubled(unsigned char *, int);
__global__ void halves(const __half *in, __half *out) {
  out[I] = __hmul(in[I], in[I]);  // finds not-vectorized; __half2; times fewer requests
}
__global__ void fill(int *out, int pitch) {
  int *p = out + (size_t)blockIdx.y * pitch + 4 * (size_t)threadIdx.x;
  for (int k = 0; k < 4; k++) p[k] = k;  // finds base-alignment; pitch; --diff
}
__global__ void triples(const unsigned char *__restrict__ p, unsigned char *__restrict__ out) {
  size_t t = I;
  for (int k = 0; k < 3; k++) out[3 * t + k] = p[blockIdx.x] + k;  // finds lane-count; 4 neighbouring records; uchar4
}
__global__ void by_value(Table t, long *out) {
  t.v[blockIdx.x & 63] += 1;  // finds local-memory; blockIdx.x; __grid_constant__
  out[I] = t.v[3];
}
__global__ void bins(const int *keys, int *out, int n) {
  int counts[16] = {};
  for (int k = 0; k < n; k++) {
    int key = keys[I + k * n] & 15;
    counts[key]++;  // finds local-memory; `counts` is indexed at run time by
  }
  out[I] = counts[0] * counts[9];
}
__global__ void odd_rows(const float *a, float4 *out) {
  out[I] = *(const float4 *)(a + blockIdx.x * 129 + 4 * threadIdx.x);  // finds misaligned; 16 bytes
}
__global__ void shares(float *y, int perThread) {
  for (int k = 0; k < perThread; k++) y[I * perThread + k] = k;  // finds uncoalesced; a stretch apart; grid-stride
}
__global__ void even_shares(float *y, int n) {
  int each = n / (gridDim.x * blockDim.x);
  for (int k = 0; k < each; k++) y[I * each + k] = k;  // finds uncoalesced; (n / (blockDim.x * gridDim.x)); grid-stride
}
__global__ void flat_tile(float *out, int n) {
  __shared__ float t[32 * 32];
  t[threadIdx.x * 32 + threadIdx.y] = n;  // finds bank-conflicts; 32-way; rows of 33
  __syncthreads();
  out[(blockIdx.x * 32 + threadIdx.y) * n + blockIdx.y * 32 + threadIdx.x] = t[threadIdx.y * 32 + threadIdx.x];
}
__global__ void channels_last(float *out, const float *in, int area, int depth) {
  int i = I, at = i % area, plane = i / area % depth, image = i / area / depth;
  out[(image * area + at) * depth + plane] = in[(image * depth + plane) * area + at];  // finds uncoalesced; depth
}
__global__ void one_cure(const float *in, float *out) {
  __shared__ float tile[32][32];
  tile[threadIdx.x][threadIdx.y] = in[32 * threadIdx.y + threadIdx.x];
  __syncthreads();
  float v = tile[threadIdx.x][31 - threadIdx.y] * tile[31 - threadIdx.x][threadIdx.y];  // finds bank-conflicts; at line
  out[32 * threadIdx.y + threadIdx.x] = v;
}
__global__ void tree(const float *in, float *out) {
  extern __shared__ float sums[];
  sums[threadIdx.x] = in[I];
  for (unsigned k = 1; k < blockDim.x; k *= 2) {
    __syncthreads();
    unsigned at = 2 * k * threadIdx.x;
    if (at < blockDim.x) sums[at] += sums[at + k];  // finds bank-conflicts; as the stride grows; sums[t + k]
  }
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}
__global__ void rows_of_the_block(const float *in, float *out) {
  extern __shared__ float rows[];
  rows[threadIdx.y * blockDim.x + threadIdx.x] = in[threadIdx.y * blockDim.x + threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = rows[threadIdx.x * blockDim.x + threadIdx.y];  // finds bank-conflicts; blockDim.x + 1
}
__global__ void digits(const int *in, int *out) {
  const char table[] = "0123456789abcdef0123456789ABCDEF";
  out[I] = table[in[I] & 31];  // finds local-memory; `table` is a table of constants; static const
}
__global__ void __launch_bounds__(256) pencils(float *a, int n) {
  a[threadIdx.y * n + blockIdx.x * blockDim.x + threadIdx.x] = 1;  // finds uncoalesced; 2 threads wide; at least 8
}
void launch_pencils(float *a, int n) { pencils<<<n / 2, dim3(2, 128)>>>(a, n); }
__global__ void columns(float *a, int n) {
  a[(blockIdx.y * blockDim.y + threadIdx.y) * n + I] = 1;  // finds uncoalesced; 1 thread wide; at least 8
}
void launch_columns(float *a, int n) { columns<<<n, dim3(1, 128)>>>(a, n); }
struct Series { float v[1024]; };
__global__ void series(const Series *in, float *out, int n) {
  float sum = 0;
  for (int k = 0; k < n; k++) sum += in[I].v[k];  // finds uncoalesced; [element][thread]
  out[I] = sum;
}
__global__ void fragment(short *c, int pitch) {
  short *p = c + (blockIdx.x * 8 + threadIdx.x / 4) * pitch + threadIdx.x % 4 * 2;
#pragma unroll
  for (int k = 0; k < 8; k++) p[k / 2 * 8 + k % 2] = k;  // finds uncoalesced; / 4)*pitch puts groups of 4; over 8 rows; short2
}
__global__ void small_tiles(uchar3 *image, int w) {
  image[(blockIdx.y * blockDim.y + threadIdx.y) * w + I] = {1, 2, 3};  // finds uncoalesced; 4 threads wide; 8 rows
}
void launch_small_tiles(uchar3 *image, int w) { small_tiles<<<w, dim3(4, 16)>>>(image, w); }
__global__ void quads(const float *in, float *out) {
  __shared__ float t[64][32];
  for (int r = 0; r < 4; r++) t[threadIdx.x / 4 + 8 * r][threadIdx.x % 4] = r;  // finds bank-conflicts; term 128*(threadIdx.x / 4) puts
  __syncthreads();
  out[I] = t[blockIdx.x][threadIdx.x];
}
__global__ void last_fields(float4 *p, const int *first, int n) {
  int step = blockDim.x * gridDim.x, k = (*first & -32) + I;
  if (k < *first) k += step;
  for (; k < n; k += step) p[k].w = 0;  // finds uncoalesced; 16*threadIdx.x; 16 sectors where 4
}
__global__ void ring(const float *in, float *out, int n) {
  float past[5] = {}, weights[5] = {in[0], in[1], in[2], in[3], in[4]}, sum = 0;
  for (int i = 0; i < n; i++) {
    past[i % 5] = i;
#pragma unroll
    for (int j = 0; j < 5; j++) sum += past[(i + j) % 5] * weights[j];  // finds local-memory; `past` is indexed; (i + j) % 5
  }
  out[I] = sum;
}
struct __attribute__((packed)) Packed { float x, y, z; unsigned char r, g, b, a; };
__global__ void packed(Packed *points, float v) {
  points[I] = {v, v * 2, v * 3, 1, 2, 3, (unsigned char)threadIdx.x};  // finds base-alignment; in pieces of up to 8 bytes
}
__global__ void wrapping(const short *a, int *out, unsigned mask, int n) {
  int sum = 0;
  a += blockIdx.x * mask;
#pragma unroll 1
  for (unsigned k = 0, i = threadIdx.x; k < n; k++, i = (i + blockDim.x) & mask) sum += a[i];  // finds not-vectorized; short2
  out[I] = sum;
}

// The rest have none.
__global__ void float_triples(const float *__restrict__ p, float *__restrict__ out) {
  size_t t = I;
  out[t] = p[3 * t] * p[3 * t + 1] + p[3 * t + 2];
}
__global__ void totals(const int *sums, int *out) { out[I] = sums[1024 * I + 1023]; }
__global__ void window(const char *text, const float *weights, float *out, int n) {
  float sum = 0;
  for (int k = 0; k < n; k++) sum += text[I + k] * weights[k];
  out[I] = sum;
}
__global__ void fields(const double *p, double *out, int s) { out[I] = p[3 * I] + p[3 * I + s] + p[3 * I + 2 * s]; }
__global__ void points(const float *p, float *out, int n) {
  float sum = p[n * I] * p[n * I + 1] * p[n * I + 2];
  for (int k = 0; k < n; k++) sum += p[n * I + k];
  out[I] = sum;
}
__global__ void network(int *keys, unsigned n) {
  __shared__ int s[512];
  s[threadIdx.x] = keys[I], s[threadIdx.x + 256] = 0;
  for (unsigned size = 2; size < n; size *= 2)
    for (unsigned k = size / 2; k > 0; k /= 2) {
      __syncthreads();
      unsigned at = 2 * threadIdx.x - (threadIdx.x & (k - 1));
      int a = s[at], b = s[at + k];
      s[at] = min(a, b), s[at + k] = max(a, b);
    }
  keys[I] = s[threadIdx.x];
}
__global__ void escape_time(int *out, int h, float c) {
  int turns = 0;
  for (float z = I * c; z < 4; z = z * z + c) z = sqrtf(z) / (z + 1) + c / z, turns++;
  out[I * h + blockIdx.y] = turns;
}
__global__ void large_array(const int *keys, int *out, int n) {
  int seen[2048];
  for (int k = 0; k < n; k++) seen[keys[I + k * n]] = k;
  out[I] = seen[n];
}
__global__ void saxpy(float a, const float *x, float *y, int n) {
  if (I < n) y[I] += a * x[I];
}
__global__ void stencil(const float *__restrict__ in, float *__restrict__ out) {
  size_t i = I;
  out[i] = in[i] + in[i + 1] + in[i + 2] + in[i + 3];
}
__global__ void gather(const float *table, const int *at, float *out) { out[I] = table[at[I]]; }
__global__ void strided(const float *x, int step, float *y) { y[I] = x[I * step]; }
__global__ void one_thread(const float *in, float *out, __half *flags) {
  out[I] = in[I];
  if (threadIdx.x == 0) flags[blockIdx.x] = in[0];
}
__global__ void prologue(const float *in, const float *bias, float *out, int n) {
  float sum = bias[I * 64];
  for (int k = 0; k < n; k++) sum += in[k * n + I];
  out[I] = sum;
}
__global__ void broadcast(const __half *scale, const float *in, float *out) { out[I] = in[I] * (float)scale[blockIdx.x]; }
__global__ void compute_bound(__half *a) {
  float v = a[I];
  for (int k = 0; k < 500; k++) v = v * v + 0.25f;
  a[I] = v;
}
__global__ void sine(float *a) { a[I] = sinf(a[I]); }
__global__ void padded(const float *in, float *out) {
  __shared__ float tile[32][33];
  tile[threadIdx.y][threadIdx.x] = in[32 * threadIdx.y + threadIdx.x];
  __syncthreads();
  out[32 * threadIdx.y + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
__global__ void remainder(const float4 *in, float4 *out, const char *tail, char *end, int n) {
  out[I] = in[I];
  if (n % 16) end[I] = tail[I];
}
template <int N> __global__ void with_fallback(const __half *in, __half *out) {
  if constexpr (N == 8) ((uint4 *)out)[I] = ((const uint4 *)in)[I];
  else out[I] = in[I];
}
template __global__ void with_fallback<1>(const __half *, __half *);
template __global__ void with_fallback<8>(const __half *, __half *);
__global__ void border(float *a, int pitch) { a[I * pitch] = 0; }
__global__ void diagonal(float *a, int n) { if (I < n) a[I * n + I] += 1; }
__global__ void pixels(unsigned char *image, int pitch, int c) {
  for (int k = 0; k < c; k++) image[(blockIdx.y * blockDim.y + threadIdx.y) * pitch + I * c + k] = k;
}
__global__ void flat_pixels(float *image, int w, int sx, int sy) { image[I / w * sy + I % w * sx + blockIdx.y] = 0; }
struct Quantized { short scale; unsigned char codes[16]; };
__global__ void strided_records(char *out, size_t step) {
  for (int k = 0; k < 18; k++) out[I * step + k] = k;
}
__global__ void odd_records(const Quantized *in, float *out) { out[I] = in[I / 16].codes[I % 16]; }

extern "C" __global__ void triples(const float *__restrict__ p, float *__restrict__ out) {
  size_t t = threadIdx.x;
  out[t] = p[3 * t] * p[3 * t + 1] + p[3 * t + 2];
}
