"""The imaging programs that OpenCV lacks, as a careful user would write them for numba."""

import numba
import numpy as np

F32 = np.float32
jit = numba.njit(fastmath=True, error_model="numpy")


@jit
def iir(src, out, a):
    h, w = src.shape
    b = F32(1) - a
    for x in range(w):
        out[0, x] = src[0, x]
    for y in range(1, h):
        for x in range(w):
            out[y, x] = a * src[y, x] + b * out[y - 1, x]
    for y in range(h - 2, -1, -1):
        for x in range(w):
            out[y, x] = a * out[y, x] + b * out[y + 1, x]
    for y in range(h):
        v = out[y, 0]
        for x in range(1, w):
            out[y, x] = v = a * out[y, x] + b * v
        for x in range(w - 2, -1, -1):
            out[y, x] = v = a * out[y, x] + b * v
    return out


@jit
def lbm(src, out, omega):
    """Streams one row into `f`, then collides it, so that every inner loop vectorizes."""
    ex, ey = (0, 1, 0, -1, 0, 1, -1, -1, 1), (0, 0, 1, 0, -1, 1, 1, -1, -1)
    _, h, w = src.shape
    f, rho, ux, uy = np.empty((9, w), F32), np.empty(w, F32), np.empty(w, F32), np.empty(w, F32)
    for y in range(h):
        for q in range(9):
            row = src[q, (y - ey[q]) % h]
            moved = row[1 - ex[q] :]
            for x in range(w - 2):
                f[q, x + 1] = moved[x]
            f[q, 0], f[q, w - 1] = row[-ex[q] % w], row[(w - 1 - ex[q]) % w]
        for x in range(w):
            r = f[0, x] + f[1, x] + f[2, x] + f[3, x] + f[4, x] + f[5, x] + f[6, x] + f[7, x] + f[8, x]
            rho[x] = r
            ux[x] = (f[1, x] - f[3, x] + f[5, x] - f[6, x] - f[7, x] + f[8, x]) / r
            uy[x] = (f[2, x] - f[4, x] + f[5, x] + f[6, x] - f[7, x] - f[8, x]) / r
        for q in range(9):
            weight = F32(4 / 9 if q == 0 else 1 / 9 if q < 5 else 1 / 36)
            cx, cy = F32(ex[q]), F32(ey[q])
            for x in range(w):
                eu = cx * ux[x] + cy * uy[x]
                shape = F32(1) + F32(3) * eu + F32(4.5) * eu * eu - F32(1.5) * (ux[x] * ux[x] + uy[x] * uy[x])
                out[q, y, x] = f[q, x] + omega * (weight * rho[x] * shape - f[q, x])
    return out
