// Runs a list of steps. A graph node costs more than most steps do, so neighbouring small steps share one block,
// with a barrier after each. A large step gets a launch of its own, with many blocks.

#include "primitives.cuh"
#include "products.cuh"
#include "tick.cuh"

// Told that two blocks to a multiprocessor will do, the assembler spends registers on keeping loads in flight.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 2)
    interpret(const Frame frame, const u64* words, u32 count) {
    __shared__ Step steps[STEPS_PER_LAUNCH];
    __shared__ Partials partials;
    for (u32 word = threadIdx.x; word < count * sizeof(Step) / sizeof(u64); word += BLOCK_THREADS) {
        reinterpret_cast<u64*>(steps)[word] = words[word];
    }

    for (u32 index = 0; index < count; index++) {
        __syncthreads();
        const Step& step = steps[index];
        const DeviceState& device = body_of<DeviceState>(step);
        switch (step.kind) {
        case Kind::Pack: pack(frame, body_of<Pack>(step)); break;
        case Kind::Rearrange: rearrange(frame, body_of<Rearrange>(step)); break;
        case Kind::Fill: fill(frame, body_of<Fill>(step)); break;
        case Kind::Map:
            map(frame, body_of<Map>(step), &step + 1);
            index += body_of<Map>(step).count;
            break;
        case Kind::Reduce: reduce(frame, body_of<Reduce>(step), partials); break;
        case Kind::Product:
            if (body_of<Product>(step).dtype == DType::F32) single_product(frame, body_of<Product>(step), partials);
            else wide_product(frame, body_of<Product>(step));
            break;
        case Kind::Convolve: convolve(frame, body_of<Product>(step)); break;
        case Kind::SumSlices: sum_slices(frame, body_of<Product>(step)); break;
        case Kind::Gather: gather(frame, body_of<Indexed>(step), step.label); break;
        case Kind::Scatter: scatter(frame, body_of<Indexed>(step), step.label); break;
        case Kind::Begin: begin(frame, device); break;
        case Kind::Feed: feed(device); break;
        case Kind::Sample: sample(device); break;
        case Kind::Admit: admit(device); break;
        case Kind::Backup: backup(body_of<Backup>(step)); break;
        case Kind::Stage: stage(device); break;
        case Kind::Commit: commit(frame, device); break;
        case Kind::Finish: finish(frame, device); break;
        }
    }
}
