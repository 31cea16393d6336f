// Products of many rows, and convolutions, whose rows are windows that are read where they lie.
//
// A block computes one tile of the result over one slice of the depth, from shared memory. Each thread keeps 4 × 4
// sums, and loads its share of the next stretch of the depth while it multiplies this one.

#include "matrices.cuh"

constexpr u32 SIDE = TILE / 4;
static_assert(SIDE * SIDE == BLOCK_THREADS && SIDE == TILE_DEPTH, "a thread loads four elements of each side");

struct Tile {
    u32 matrix, row, column, slice;
};

// One thread's rows of the left matrix, at its own position in a stretch of the depth.
struct LeftRows {
    Windows windows;
    const f32* start;
    Place places[4];

    __device__ LeftRows(const Frame& frame, const Product& step, const Tile& tile)
        : windows(*at<Windows>(frame, step.windows)), start(at<f32>(frame, step.left) + tile.matrix * step.left_strides[0]) {
#pragma unroll
        for (u32 nth = 0; nth < 4; nth++) {
            places[nth] = Place::of(windows, min(tile.row + threadIdx.x / SIDE * 4 + nth, step.rows - 1));
        }
    }

    __device__ float4 load(u32 k) const {
        u32 tap = k / windows.channels;
        const f32* channel = start + k % windows.channels * windows.channel_stride;
        u32 down = tap / windows.across.taps * windows.down.dilation;
        u32 across = tap % windows.across.taps * windows.across.dilation;
        auto element = [&](u32 nth) { return places[nth].read(windows, channel, down, across); };
        return {element(0), element(1), element(2), element(3)};
    }
};

struct Sums {
    float4 rows[4];
};

// The extra group of each row spreads the left side's stores over the banks.
__shared__ float4 left_tile[TILE_DEPTH][SIDE + 1], right_tile[TILE_DEPTH][SIDE];

template <class Right> __device__ inline Sums multiply(const LeftRows& left, const Right& right, u32 start, u32 end) {
    const u32 minor = threadIdx.x % SIDE, major = threadIdx.x / SIDE;
    Sums sums = {};
    // Past the end, the last row is read again and counts as zeros.
    float4 next_left = left.load(min(start + minor, end - 1));
    typename Right::Group next_right = right.load(min(start + major, end - 1));
#pragma unroll 1
    for (u32 first = start; first < end; first += TILE_DEPTH) {
        __syncthreads();
        left_tile[minor][major] = first + minor < end ? next_left : float4{};
        right_tile[major][minor] = first + major < end ? right.numbers(next_right) : float4{};
        __syncthreads();
        next_left = left.load(min(first + TILE_DEPTH + minor, end - 1));
        next_right = right.load(min(first + TILE_DEPTH + major, end - 1));
#pragma unroll
        for (u32 k = 0; k < TILE_DEPTH; k++) {
            float4 a = left_tile[k][major], b = right_tile[k][minor];
            accumulate(sums.rows[0], a.x, b);
            accumulate(sums.rows[1], a.y, b);
            accumulate(sums.rows[2], a.z, b);
            accumulate(sums.rows[3], a.w, b);
        }
    }
    return sums;
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 2) tiles(const Frame frame, const Step* __restrict__ record) {
    const Product& step = body_of<Product>(*record);
    u32 across = (step.columns + TILE - 1) / TILE, down = (step.rows + TILE - 1) / TILE, block = blockIdx.x;
    Tile tile = {block / across / down % step.batch, block / across % down * TILE, block % across * TILE,
                 block / across / down / step.batch};
    u32 row = tile.row + threadIdx.x / SIDE * 4, column = tile.column + threadIdx.x % SIDE * 4;
    u32 start = u64(step.depth) * tile.slice / step.slices, end = u64(step.depth) * (tile.slice + 1) / step.slices;

    LeftRows left(frame, step, tile);
    Sums sums = with_columns(frame, step, tile.matrix, min(column, (step.columns - 1) / 4 * 4),
                             [&](const auto& right) { return multiply(left, right, start, end); });

    f32* slice_sums = at<f32>(frame, step.slice_sums) + tile.slice * step.batch * step.rows * step.columns;
#pragma unroll
    for (u32 nth = 0; nth < 4; nth++) {
#pragma unroll 1
        for (u32 lane = 0; lane < 4 && row + nth < step.rows && column + lane < step.columns; lane++) {
            u32 index = result_index(step, tile.matrix, row + nth, column + lane);
            if (step.slices > 1) slice_sums[index] = nth_of(sums.rows[nth], lane);
            else finish_sum(frame, step, index, nth_of(sums.rows[nth], lane));
        }
    }
}
