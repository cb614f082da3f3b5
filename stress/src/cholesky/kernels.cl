// The tile operations, in the dialect of `kernels::portable`. A tile is packed column by column.
// Each kernel takes its inputs, its target, and the sizes. `device.rs` gives the groups.

#ifdef __OPENCL_VERSION__
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define SHARED __local
#define SHARED_POINTER __local
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define LOCAL_X get_local_id(0)
#define LOCAL_Y get_local_id(1)
#define GROUP_SIZE get_local_size(0)
#define GROUP_X get_group_id(0)
#define GROUP_Y get_group_id(1)
#else
#define SHARED __shared__
#define SHARED_POINTER
#define BARRIER() __syncthreads()
#define LOCAL_X threadIdx.x
#define LOCAL_Y threadIdx.y
#define GROUP_SIZE blockDim.x
#define GROUP_X blockIdx.x
#define GROUP_Y blockIdx.y
#endif

#define SIZES unsigned rows, unsigned columns, unsigned depth
#define AT(tile, height, row, column) (tile)[(size_t)(column) * (height) + (row)]
// A group of SIDE by SIDE items updates BLOCK by BLOCK elements, SIDE columns of the inputs at a time.
#define SIDE 16
#define SHARE 4
#define BLOCK (SIDE * SHARE)

// One group. A pivot that is not positive leaves a zero or a NaN on the diagonal.
KERNEL void cholesky_factor(GLOBAL double* target, SIZES) {
    for (unsigned j = 0; j < columns; j++) {
        for (unsigned i = LOCAL_X; i < rows; i += GROUP_SIZE) {
            double sum = 0;
            if (i >= j) {
                sum = AT(target, rows, i, j);
                for (unsigned k = 0; k < j; k++) sum -= AT(target, rows, i, k) * AT(target, rows, j, k);
            }
            AT(target, rows, i, j) = sum;
        }
        BARRIER();
        double pivot = sqrt(AT(target, rows, j, j));
        BARRIER();
        for (unsigned i = j + LOCAL_X; i < rows; i += GROUP_SIZE)
            AT(target, rows, i, j) = i == j ? pivot : AT(target, rows, i, j) / pivot;
        BARRIER();
    }
}

// An item for each row.
KERNEL void cholesky_solve(GLOBAL const double* lower, GLOBAL double* target, SIZES) {
    unsigned i = ITEM_X;
    if (i >= rows) return;
    for (unsigned j = 0; j < columns; j++) {
        double sum = AT(target, rows, i, j);
        for (unsigned k = 0; k < j; k++) sum -= AT(target, rows, i, k) * AT(lower, columns, j, k);
        AT(target, rows, i, j) = sum / AT(lower, columns, j, j);
    }
}

FUNCTION inline void subtract_product(GLOBAL const double* a, GLOBAL const double* b, GLOBAL double* target, SIZES,
                                      SHARED_POINTER double* near_a, SHARED_POINTER double* near_b) {
    unsigned x = LOCAL_X, y = LOCAL_Y, top = GROUP_X * BLOCK, left = GROUP_Y * BLOCK;
    double sums[SHARE][SHARE] = {{0}};
    for (unsigned start = 0; start < depth; start += SIDE) {
        for (unsigned n = x; n < BLOCK; n += SIDE) {
            unsigned k = start + y;
            AT(near_a, BLOCK, n, y) = k < depth && top + n < rows ? AT(a, rows, top + n, k) : 0;
            AT(near_b, BLOCK, n, y) = k < depth && left + n < columns ? AT(b, columns, left + n, k) : 0;
        }
        BARRIER();
        for (unsigned k = 0; k < SIDE; k++)
            for (unsigned j = 0; j < SHARE; j++)
                for (unsigned i = 0; i < SHARE; i++)
                    sums[j][i] += AT(near_a, BLOCK, x + i * SIDE, k) * AT(near_b, BLOCK, y + j * SIDE, k);
        BARRIER();
    }
    for (unsigned j = 0; j < SHARE; j++)
        for (unsigned i = 0; i < SHARE; i++) {
            unsigned row = top + x + i * SIDE, column = left + y + j * SIDE;
            if (row < rows && column < columns) AT(target, rows, row, column) -= sums[j][i];
        }
}

// Blocks wholly above the diagonal have nothing to do.
KERNEL void cholesky_square(GLOBAL const double* a, GLOBAL double* target, SIZES) {
    SHARED double near_a[BLOCK * SIDE], near_b[BLOCK * SIDE];
    subtract_product(a, a, target, rows, columns, GROUP_X < GROUP_Y ? 0 : depth, near_a, near_b);
}

KERNEL void cholesky_multiply(GLOBAL const double* a, GLOBAL const double* b, GLOBAL double* target, SIZES) {
    SHARED double near_a[BLOCK * SIDE], near_b[BLOCK * SIDE];
    subtract_product(a, b, target, rows, columns, depth, near_a, near_b);
}
