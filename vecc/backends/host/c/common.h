#ifndef VECC_COMMON_1
#define VECC_COMMON_1

#include <math.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* `address` is that of the first element, and strides count elements. Entries past the rank are ignored. */
typedef struct vecc_array {
    uintptr_t address;
    int64_t shape[8];
    int64_t stride[8];
} vecc_array;

typedef struct vecc_error {
    char message[512];
} vecc_error;

/* A positive status is the driver's CUresult. */
enum {
    VECC_OK = 0,
    VECC_ERROR_ARGUMENT = -1, /* a size, shape, address or stride is wrong */
    VECC_ERROR_CHECK = -2,    /* a declared fact is false, or an access would be out of bounds */
    VECC_ERROR_OVERLAP = -3,  /* an output may share a byte with another argument */
    VECC_ERROR_MEMORY = -4    /* there is no room for scratch memory */
};

static inline int vecc_fail(vecc_error *error, int status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (error) vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
    return status;
}

/* Launch formulas hold each integer in an int64_t and each float in a double. Every operation is defined. */
static inline int64_t vecc_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
static inline int64_t vecc_sub(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - (uint64_t)b); }
static inline int64_t vecc_mul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }
static inline int64_t vecc_neg(int64_t a) { return vecc_sub(0, a); }
static inline int64_t vecc_abs(int64_t a) { return a < 0 ? vecc_neg(a) : a; }
static inline int64_t vecc_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t vecc_max(int64_t a, int64_t b) { return a < b ? b : a; }
static inline int64_t vecc_and(int64_t a, int64_t b) { return a & b; }
static inline int64_t vecc_or(int64_t a, int64_t b) { return a | b; }
static inline int64_t vecc_xor(int64_t a, int64_t b) { return a ^ b; }
static inline int64_t vecc_not(int64_t a) { return ~a; }
static inline int64_t vecc_lt(int64_t a, int64_t b) { return a < b; }
static inline int64_t vecc_le(int64_t a, int64_t b) { return a <= b; }
static inline int64_t vecc_eq(int64_t a, int64_t b) { return a == b; }
static inline int64_t vecc_ne(int64_t a, int64_t b) { return a != b; }
static inline int64_t vecc_select(int64_t which, int64_t a, int64_t b) { return which ? a : b; }
static inline int64_t vecc_shl(int64_t a, int64_t b) { return (uint64_t)b < 64 ? (int64_t)((uint64_t)a << b) : 0; }
static inline int64_t vecc_shr(int64_t a, int64_t b) { return a >> ((uint64_t)b < 64 ? b : 63); }
static inline int64_t vecc_floordiv(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? vecc_neg(a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
static inline int64_t vecc_mod(int64_t a, int64_t b) { return b ? vecc_sub(a, vecc_mul(vecc_floordiv(a, b), b)) : 0; }

static inline int64_t vecc_ult(int64_t a, int64_t b) { return (uint64_t)a < (uint64_t)b; }
static inline int64_t vecc_ule(int64_t a, int64_t b) { return (uint64_t)a <= (uint64_t)b; }
static inline int64_t vecc_uabs(int64_t a) { return a; }
static inline int64_t vecc_umin(int64_t a, int64_t b) { return vecc_ult(a, b) ? a : b; }
static inline int64_t vecc_umax(int64_t a, int64_t b) { return vecc_ult(a, b) ? b : a; }
static inline int64_t vecc_ushr(int64_t a, int64_t b) { return (uint64_t)b < 64 ? (int64_t)((uint64_t)a >> b) : 0; }
static inline int64_t vecc_ufloordiv(int64_t a, int64_t b) { return b ? (int64_t)((uint64_t)a / (uint64_t)b) : 0; }
static inline int64_t vecc_umod(int64_t a, int64_t b) { return b ? (int64_t)((uint64_t)a % (uint64_t)b) : 0; }

static inline double vecc_fadd(double a, double b) { return a + b; }
static inline double vecc_fsub(double a, double b) { return a - b; }
static inline double vecc_fmul(double a, double b) { return a * b; }
static inline double vecc_fdiv(double a, double b) { return a / b; }
static inline double vecc_fneg(double a) { return -a; }
static inline double vecc_fabs(double a) { return fabs(a); }
static inline double vecc_fsqrt(double a) { return sqrt(a); }
static inline double vecc_ffloor(double a) { return floor(a); }
static inline double vecc_fceil(double a) { return ceil(a); }
static inline double vecc_fround(double a) { return nearbyint(a); }
static inline double vecc_ftrunc(double a) { return trunc(a); }
static inline double vecc_fmin(double a, double b) { return a != a || a < b || (a == b && signbit(a)) ? a : b; }
static inline double vecc_fmax(double a, double b) { return -vecc_fmin(-a, -b); }
static inline double vecc_fselect(int64_t which, double a, double b) { return which ? a : b; }
static inline int64_t vecc_flt(double a, double b) { return a < b; }
static inline int64_t vecc_fle(double a, double b) { return a <= b; }
static inline int64_t vecc_feq(double a, double b) { return a == b; }
static inline int64_t vecc_fne(double a, double b) { return a != b; }

static inline double vecc_nearest(double a, int digits, int least) {
    int exponent;
    if (!isfinite(a)) return a;
    (void)frexp(a, &exponent);
    exponent = (exponent < least + 1 ? least + 1 : exponent) - digits;
    return ldexp(nearbyint(ldexp(a, -exponent)), exponent);
}
static inline double vecc_narrow(double a, int digits, int greatest) {
    a = vecc_nearest(a, digits, 1 - greatest);
    return fabs(a) < ldexp(1, greatest + 1) ? a : a * HUGE_VAL;
}
static inline double vecc_within(double a, double most) { return a > most ? most : a < -most ? -most : a; }
static inline double vecc_f8e4m3(double a) { return vecc_nearest(vecc_within(a, 448), 4, -6); }
static inline double vecc_f8e5m2(double a) { return isinf(a) ? a : vecc_nearest(vecc_within(a, 57344), 3, -14); }
static inline double vecc_f16(double a) { return vecc_narrow(a, 11, 15); }
static inline double vecc_bf16(double a) { return vecc_narrow(a, 8, 127); }
static inline double vecc_f32(double a) { return (float)a; }
static inline double vecc_f64(double a) { volatile double unfused = a; return unfused; }

/* Keeps a trace of the bits that a double drops, so that rounding it again gives the nearest narrow float. */
static inline double vecc_from_unsigned(uint64_t a) {
    return a >> 53 ? (double)(a >> 11 | ((a & 2047) != 0)) * 2048 : (double)a;
}
static inline double vecc_from_signed(int64_t a) {
    return a < 0 ? -vecc_from_unsigned(0 - (uint64_t)a) : vecc_from_unsigned((uint64_t)a);
}
static inline int64_t vecc_saturate(double a, int64_t least, uint64_t most) {
    if (a != a) return 0;
    return a <= (double)least ? least : a >= (double)most ? (int64_t)most : a < 0 ? (int64_t)a : (int64_t)(uint64_t)a;
}

static inline uint64_t vecc_f64_bits(double a) { uint64_t bits; memcpy(&bits, &a, 8); return bits; }
static inline uint64_t vecc_f32_bits(double a) { float b = (float)a; uint32_t bits; memcpy(&bits, &b, 4); return bits; }
static inline uint64_t vecc_bf16_bits(double a) { return vecc_f32_bits(a) >> 16; }
static inline uint64_t vecc_f16_bits(double a) {
    const uint64_t bits = vecc_f32_bits(a * 0x1p-112); /* This exponent has the bias of an f16. */
    return (bits >> 16 & 0x8000) | (a != a ? 0x7e00 : bits >> 13 & 0x7fff);
}
static inline uint64_t vecc_f8e5m2_bits(double a) { return a != a ? 0x7f : vecc_f16_bits(a) >> 8; }
static inline uint64_t vecc_f8e4m3_bits(double a) {
    const uint64_t bits = vecc_f16_bits(a * 0x1p-8); /* This exponent has the bias of an f8e4m3. */
    return a != a ? 0x7f : (bits >> 8 & 0x80) | (bits >> 7 & 0x7f);
}

/* An array's first byte, and in bytes the stride and the reach of each axis that has more than one element. */
typedef struct vecc_footprint {
    int64_t low, span, element_bytes, step[8], reach[8];
    int axes;
} vecc_footprint;

static inline vecc_footprint vecc_footprint_of(const vecc_array *array, int rank, int64_t element_bytes) {
    vecc_footprint found = {(int64_t)array->address, element_bytes, element_bytes, {0}, {0}, 0};
    for (int axis = 0; axis < rank; axis++)
        if (array->shape[axis] == 0) found.span = 0;
    for (int axis = 0; axis < rank && found.span; axis++) {
        if (array->shape[axis] == 1 || array->stride[axis] == 0) continue;
        found.step[found.axes] = vecc_abs(array->stride[axis]) * element_bytes;
        found.reach[found.axes] = found.step[found.axes] * (array->shape[axis] - 1);
        if (array->stride[axis] < 0) found.low = vecc_sub(found.low, found.reach[found.axes]);
        found.span += found.reach[found.axes++];
    }
    return found;
}

static inline int64_t vecc_gcd(int64_t a, int64_t b) { return b ? vecc_gcd(b, a % b) : a; }

/* Compares the ranges of bytes, and then the positions modulo what each stride and all longer ones have in common. */
static inline bool vecc_may_overlap(vecc_footprint first, vecc_footprint second) {
    const vecc_footprint *both[2] = {&first, &second};
    const int64_t distance = vecc_sub(second.low, first.low);
    if (!first.span || !second.span || distance >= first.span || distance <= -second.span) return false;
    for (int n = 0; n < first.axes + second.axes; n++) {
        const int64_t shortest = n < first.axes ? first.step[n] : second.step[n - first.axes];
        int64_t period = 0, width[2] = {first.element_bytes, second.element_bytes};
        for (int side = 0; side < 2; side++)
            for (int axis = 0; axis < both[side]->axes; axis++)
                if (both[side]->step[axis] >= shortest) period = vecc_gcd(period, both[side]->step[axis]);
        for (int side = 0; side < 2; side++)
            for (int axis = 0; axis < both[side]->axes; axis++)
                if (vecc_mod(both[side]->step[axis], period)) width[side] += both[side]->reach[axis];
        if (width[0] <= vecc_mod(distance, period) && vecc_mod(distance, period) <= period - width[1]) return false;
    }
    return true;
}

/* A grid past the limits is launched in pieces. `size[0]` is 0 once none is left. */
typedef struct vecc_piece {
    int64_t grid[3], first[3], size[3];
} vecc_piece;

static inline vecc_piece vecc_first_piece(int64_t x, int64_t y, int64_t z) {
    vecc_piece piece = {{x, y, z}, {0, 0, 0}, {0, 0, 0}};
    for (int axis = 0; axis < 3 && x > 0 && y > 0 && z > 0; axis++)
        piece.size[axis] = vecc_min(piece.grid[axis], axis ? 65535 : 2147483647);
    return piece;
}

static inline void vecc_next_piece(vecc_piece *piece) {
    for (int axis = 0; axis < 3; axis++) {
        piece->first[axis] = (piece->first[axis] + piece->size[axis]) % piece->grid[axis];
        piece->size[axis] = vecc_min(piece->grid[axis] - piece->first[axis], axis ? 65535 : 2147483647);
        if (piece->first[axis]) return;
    }
    piece->size[0] = 0;
}

/* Where the scratch buffer after one of `bytes` at `offset` starts. A total that no machine has stays at 2^62. */
static inline int64_t vecc_after(int64_t offset, int64_t bytes) {
    const int64_t most = (int64_t)1 << 62;
    return offset + (vecc_min(vecc_max(bytes, 0), most - offset) + 255) / 256 * 256;
}

#endif
