// Building, transposing and compressing block sparse matrices, as the CPU does. Each takes one block: its threads sort
// a key for each of the matrix's blocks, and then share its rows. Offsets come from kernels, so each is checked.

#include "block.cuh"

constexpr u64 DROPPED = ~0ull;

struct Stretch {
    u32 start, end;
};

// The arrays of one operation. Reaching outside one fails the tick.
struct Arrays {
    const Frame& frame;
    u32 label;

    __device__ bool require(bool holds) const {
        if (!holds) fail(frame.failure, label, FailureKind::Matrix);
        return holds;
    }

    __device__ u32 get(Address list, u32 index) const { return load_i32(at(frame, list), index); }
    __device__ u32 get(const List& list, u32 index) const { return require(index < list.len) ? get(list.at, index) : 0; }

    __device__ void set(const List& list, u32 index, u32 value) const {
        if (require(index < list.len)) store_i32(at(frame, list.at), index, value);
    }

    __device__ Stretch row(const Topology& matrix, u32 row) const {
        u64 start = get(matrix.offsets, row);
        u64 end = matrix.counts.is_present ? start + get(matrix.counts, row) : get(matrix.offsets, row + 1);
        return require(start <= end && end <= matrix.columns.len) ? Stretch{u32(start), u32(end)} : Stretch{};
    }

    __device__ bool is_dropped(const Blocks& blocks, u32 block) const {
        const u8* values = at(frame, blocks.values) + u64(block) * blocks.len * blocks.scalar_bytes;
        Bits all = 0;
#pragma unroll 1
        for (u32 nth = 0; blocks.prunes && nth < blocks.len; nth++)
            all |= load_anywhere(values + nth * blocks.scalar_bytes, blocks.scalar_bytes);
        return blocks.prunes && (all & blocks.significant_bits) == 0;
    }
};

// Keys are ranked by their row and then their column.
struct Keys {
    Ranked* keys;
    u32 count;

    __device__ void put(u32 position, u32 row, u32 column, u32 index) const {
        keys[position] = {u64(row) << 32 | column, index};
    }

    __device__ u32 column(u32 position) const { return u32(keys[position].rank); }

    // Once they are sorted: where a row starts, and where the run of keys that are the same as one ends.
    __device__ u32 start_of(u32 row) const {
        u32 low = 0;
        for (u32 high = count; low < high;) {
            u32 middle = (low + high) / 2;
            if (keys[middle].rank >> 32 < row) low = middle + 1;
            else high = middle;
        }
        return low;
    }

    __device__ u32 end_of_run(u32 start) const {
        u32 end = start + 1;
        while (end < count && keys[end].rank == keys[start].rank) end++;
        return end;
    }

    // The runs before this thread's rows, and all that there are. Every thread must call it.
    __device__ Stretch count_runs(Share rows) const {
        u32 own = 0;
        for (u32 at = start_of(rows.start), end = start_of(rows.end); at < end; at = end_of_run(at)) own++;
        return {u32(sum_of_first(threadIdx.x, DType::U64, own)), u32(sum_of_first(BLOCK_THREADS, DType::U64, own))};
    }
};

__device__ inline bool has_block(const Arrays& arrays, const Topology& matrix, u32 row, u32 column) {
    for (Stretch left = arrays.row(matrix, row); left.start < left.end;) {
        u32 middle = (left.start + left.end) / 2, found = arrays.get(matrix.columns, middle);
        if (found == column) return true;
        if (i32(found) < i32(column)) left.start = middle + 1;
        else left.end = middle;
    }
    return false;
}

__device__ inline void build(const Arrays& arrays, const Build& step) {
    const Sparse& it = step.sparse;
    Keys keys = {at<Ranked>(arrays.frame, it.keys), step.count.is_present ? arrays.get(step.count, 0) : it.capacity};
    if (!arrays.require(keys.count <= it.capacity)) return;
    for (u32 triplet = threadIdx.x; triplet < keys.count; triplet += BLOCK_THREADS) {
        u32 row = arrays.get(step.rows, triplet), column = arrays.get(step.columns, triplet);
        bool is_kept = row < it.rows && column < it.columns && !arrays.is_dropped(step.blocks, triplet) &&
                       (!step.is_masked || has_block(arrays, it.matrix, row, column));
        keys.keys[triplet] = {is_kept ? u64(row) << 32 | column : DROPPED, triplet};
    }
    sort_ranks(keys.keys, keys.count);

    Share rows(it.rows);
    auto [block, all] = keys.count_runs(rows);
    for (u32 row = rows.start; row < rows.end; row++) {
        arrays.set(it.matrix.offsets, row, block);
        for (u32 position = keys.start_of(row), last = keys.start_of(row + 1); position < last; block++) {
            arrays.set(it.matrix.columns, block, keys.column(position));
            for (u32 end = keys.end_of_run(position); position < end; position++)
                store_i32(at(arrays.frame, step.order), position, keys.keys[position].index);
            store_i32(at(arrays.frame, step.ends), block, position);
        }
    }
    if (threadIdx.x == 0) arrays.set(it.matrix.offsets, it.rows, all);
}

__device__ inline void transpose(const Arrays& arrays, const Transpose& step) {
    const Sparse& it = step.sparse;
    const Topology& result = step.result;
    Share rows(it.rows);
    u64 own = 0;
    for (u32 row = rows.start; row < rows.end; row++) {
        Stretch blocks = arrays.row(it.matrix, row);
        own += blocks.end - blocks.start;
    }
    u64 position = sum_of_first(threadIdx.x, DType::U64, own), count = sum_of_first(BLOCK_THREADS, DType::U64, own);
    if (!arrays.require(count <= it.capacity)) return;
    Keys keys = {at<Ranked>(arrays.frame, it.keys), u32(count)};
    for (u32 row = rows.start; row < rows.end; row++) {
        for (Stretch blocks = arrays.row(it.matrix, row); blocks.start < blocks.end; blocks.start++) {
            u32 column = arrays.get(it.matrix.columns, blocks.start);
            arrays.require(column < it.columns);
            keys.put(position++, column, row, blocks.start);
        }
    }
    sort_ranks(keys.keys, keys.count);

    bool is_fixed = result.counts.is_present;
    auto offset_of = [&](u32 row) { return is_fixed ? arrays.get(step.fixed_offsets, row) : keys.start_of(row); };
    for (u32 row = threadIdx.x; row <= it.columns; row += BLOCK_THREADS) {
        u32 start = offset_of(row), first = keys.start_of(row);
        arrays.set(result.offsets, row, start);
        if (row == it.columns) continue;
        u32 end = offset_of(row + 1), len = keys.start_of(row + 1) - first;
        if (u64(start) + len > end) {
            len = 0;
            if (step.status.is_present && arrays.get(step.status, 0) == 0) arrays.set(step.status, 0, 1);
        }
        if (is_fixed) arrays.set(result.counts, row, len);
        for (u32 nth = 0; start + nth < end && arrays.require(start + nth < step.sources.len); nth++) {
            if (nth < len) arrays.set(result.columns, start + nth, keys.column(first + nth));
            arrays.set(step.sources, start + nth, nth < len ? keys.keys[first + nth].index : ~0u);
        }
    }
    for (u32 unused = keys.count + threadIdx.x; !is_fixed && unused < it.capacity; unused += BLOCK_THREADS)
        arrays.set(result.columns, unused, ~0u);
}

__device__ inline void compress(const Arrays& arrays, const Compress& step) {
    const Sparse& it = step.sparse;
    const u32 size = step.blocks.scalar_bytes, len = step.moves_values ? step.blocks.len : 0;
    u8 *values = at(arrays.frame, step.blocks.values), *spare = at(arrays.frame, step.spare);
    auto scalar = [&](u8* blocks, u64 block, u32 nth) { return blocks + (block * len + nth) * size; };
    Keys keys = {at<Ranked>(arrays.frame, it.keys), it.capacity};
    for (u32 block = threadIdx.x; block < it.capacity; block += BLOCK_THREADS) {
        keys.keys[block] = {DROPPED, block};
        for (u32 nth = 0; nth < len; nth++)
            store(scalar(spare, block, nth), size, load_anywhere(scalar(values, block, nth), size));
    }
    __syncthreads();
    Share rows(it.rows);
    for (u32 row = rows.start; row < rows.end; row++) {
        Stretch own = arrays.row(it.matrix, row);
        if (!arrays.require(own.end <= it.capacity && (row == 0 || arrays.row(it.matrix, row - 1).end <= own.start)))
            continue;
        for (u32 block = own.start; block < own.end; block++) {
            u32 column = arrays.get(it.matrix.columns, block);
            if (column < it.columns && !arrays.is_dropped(step.blocks, block)) keys.put(block, row, column, block);
        }
    }
    sort_ranks(keys.keys, keys.count);

    auto [block, all] = keys.count_runs(rows);
    for (u32 row = rows.start; row < rows.end; row++) {
        if (step.closes_gaps) arrays.set(it.matrix.offsets, row, block);
        else block = arrays.get(it.matrix.offsets, row);
        u32 start = block;
        for (u32 first = keys.start_of(row), last = keys.start_of(row + 1); first < last; block++) {
            u32 end = keys.end_of_run(first);
            if (!arrays.require(block < it.capacity)) break;
            arrays.set(it.matrix.columns, block, keys.column(first));
            for (u32 nth = 0; nth < len; nth++) {
                auto term = [&](u32 position) { return load(scalar(spare, keys.keys[position].index, nth), size); };
                Bits sum = term(first);
                for (u32 position = first + 1; position < end; position++)
                    sum = combine(Binary::Add, size == 4 ? DType::F32 : DType::F64, sum, term(position));
                store_anywhere(scalar(values, block, nth), size, sum);
            }
            first = end;
        }
        if (!step.closes_gaps) arrays.set(it.matrix.counts, row, block - start);
    }
    if (!step.closes_gaps || it.rows == 0) return;
    if (threadIdx.x == 0) arrays.set(it.matrix.offsets, it.rows, all);
    for (u32 unused = all + threadIdx.x; unused < it.capacity; unused += BLOCK_THREADS) {
        arrays.set(it.matrix.columns, unused, ~0u);
        for (u32 nth = 0; nth < len; nth++) store_anywhere(scalar(values, unused, nth), size, 0);
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) sparse(const Frame frame, const Step* step) {
    Arrays arrays = {frame, step->label};
    switch (step->kind) {
    case Kind::Build: return build(arrays, body_of<Build>(*step));
    case Kind::Transpose: return transpose(arrays, body_of<Transpose>(*step));
    case Kind::Compress: return compress(arrays, body_of<Compress>(*step));
    }
}
