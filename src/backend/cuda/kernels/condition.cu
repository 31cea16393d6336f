// Decides a recorded `if` or `while`. It is a module of its own, since older drivers cannot link it.

#include "frame.cuh"

// `turns` is how often the tick's loops may turn, or zero for an `if`.
extern "C" __global__ void condition(u64 handle, const u8* value, u32 negates, u32 label, u64 turns, Failure* failure) {
    bool holds = (load_anywhere(value, sizeof(i32)) != 0) != bool(negates);
    if (holds && turns != 0 && ++failure->turns > turns) {
        fail(failure, label, FailureKind::Budget);
        holds = false;
    }
    cudaGraphSetConditional(handle, holds);
}
