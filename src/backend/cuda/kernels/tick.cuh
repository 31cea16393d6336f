// The edges of a tick: latch and screen the inputs; check, shape and commit the outputs.
//
// No step reads what another thread writes in the same step, so each can be spread over many blocks. Only `begin`
// and `finish` need a single block.
#pragma once

#include "shaping.cuh"
#include "transfer.cuh"

// One element among all of a side's.
struct Element {
    const Slot& slot;
    u32 port, index;

    __device__ static Element find(const Side& side, u32 item) {
        u32 port = part_of(&side.slots[0], side.count, item);
        return {side.slots[port], port, item - side.slots[port].first};
    }

    __device__ u32 size() const { return size_of(slot.dtype); }
    __device__ Bits get(const u8* packed) const { return load_anywhere(packed + slot.packed + index * size(), size()); }
    __device__ void put(u8* packed, Bits bits) const {
        store_anywhere(packed + slot.packed + index * size(), size(), bits);
    }
    __device__ u8* in_arena() const { return slot.memory + index * size(); }
    __device__ bool offends(Bits bits, u32 action) const {
        return action != Action::Off && !is_finite(bits, slot.dtype);
    }

    __device__ Breach non_finite(u32 stage, Bits bits, u32 cause, u32 action) const {
        return Breach::non_finite(stage, port, index, to_f64(bits, slot.dtype), cause, action);
    }
};

__device__ inline const Transfer* transfers(const DeviceState& device) {
    return reinterpret_cast<const Transfer*>(device.request + 1);
}

// Fetches the next request across the bus, all its words at once.
__device__ inline void begin(const Frame& frame, const DeviceState& device) {
    Tick& tick = *device.tick;
    const volatile u64* words = device.ring + tick.cursor * device.request_words;
    for (u32 word = threadIdx.x; word < device.request_words; word += BLOCK_THREADS) {
        reinterpret_cast<u64*>(device.request)[word] = words[word];
    }
    __syncthreads();
    if (threadIdx.x != 0) return;

    const Request& request = *device.request;
    Breach breach = {Breach::Imposed, 0, 0, 0, request.imposed_cause, false};
    tick.cursor = (tick.cursor + 1) % device.depth;
    tick.input_clamps = tick.output_clamps = 0;
    tick.after = NO_BREACH;
    if (request.computes) {
        tick.before = device.progress->is_faulted ? 0 : request.imposed_cause != 0 ? breach.encoded() : NO_BREACH;
        *frame.failure = {};
    }
}

__device__ inline void latch(const DeviceState& device) {
    for (u32 item = first_item(); item < device.inputs_side.elements; item += all_threads()) {
        Element input = Element::find(device.inputs_side, item);
        const Transfer& tensor = transfers(device)[input.port];
        Bits bits = tensor.data ? read_tensor(tensor, input.index, input.slot.dtype) : input.get(device.latched);
        input.put(device.latched, bits);
        u32 action = device.port_guards[input.port].non_finite;
        if (!input.offends(bits, action)) continue;
        bool can_repair = action == Action::Clamp && device.progress->has_accepted &&
                          !input.offends(input.get(device.accepted), action);
        if (!can_repair)
            input.non_finite(Breach::Port, bits, Cause::NonFiniteInput, action).raise(&device.tick->before);
    }
}

// The steps that follow run whatever the verdict, so a refused tick gives them the last good inputs.
__device__ inline void admit(const DeviceState& device) {
    bool is_refused = device.tick->before != NO_BREACH;
    for (u32 item = first_item(); item < device.inputs_side.elements; item += all_threads()) {
        Element input = Element::find(device.inputs_side, item);
        Bits bits = input.get(device.latched);
        bool is_replaced = is_refused || input.offends(bits, device.port_guards[input.port].non_finite);
        if (is_replaced) bits = input.get(device.accepted);
        store(input.in_arena(), input.size(), bits);
        if (is_refused || device.request->is_dry_run) continue;
        input.put(is_replaced ? device.latched : device.accepted, bits);
        if (is_replaced) atomicAdd(&device.tick->input_clamps, 1);
    }
}

__device__ inline void backup(const Backup& step) {
    if (step.tick->before == NO_BREACH && !step.request->is_dry_run) return;
    for (u64 word = first_item(); word < step.words; word += all_threads()) step.to[word] = step.from[word];
}

// Limits on change hold from row to row, so the thread of a chunk's first row takes the rows below it too.
__device__ inline void stage_output(const DeviceState& device, Element output) {
    const Slot& slot = output.slot;
    const PortGuards& guards = device.port_guards[device.inputs_side.count + output.port];
    Shaping shaping = {device, slot, guards, output.port};
    u32 rows = shaping.is_needed() ? max(slot.rows, 1u) : 1;
    if (rows > 1 && output.index / slot.row_stride % rows != 0) return;
    Bits above = 0;
    for (u32 row = 0; row < rows; row++, output.index += slot.row_stride) {
        Bits bits = load(output.in_arena(), output.size());
        if (output.offends(bits, guards.non_finite)) {
            Bits last = output.get(device.outputs);
            if (guards.non_finite != Action::Clamp || !device.progress->has_left ||
                output.offends(last, guards.non_finite)) {
                return output.non_finite(Breach::Port, bits, Cause::NonFiniteOutput, guards.non_finite)
                    .raise(&device.tick->after);
            }
            bits = last;
            atomicAdd(&device.tick->output_clamps, 1);
        }
        above = shaping.is_needed() ? shaping.apply(output.index, row, bits, above) : bits;
        output.put(device.staged, above);
    }
}

__device__ inline void stage(const DeviceState& device) {
    if (!device.request->commits) return;
    u32 outputs = device.outputs_side.elements, action = device.progress->non_finite_state;
    for (u32 item = first_item(); item < outputs + device.feedback_side.elements; item += all_threads()) {
        if (item < outputs) {
            stage_output(device, Element::find(device.outputs_side, item));
            continue;
        }
        Element next = Element::find(device.feedback_side, item - outputs);
        Bits bits = load(next.in_arena(), next.size());
        if (!next.offends(bits, action)) continue;
        if (action == Action::Clamp) atomicAdd(&device.tick->output_clamps, 1);
        else next.non_finite(Breach::Feedback, bits, Cause::NonFiniteState, action).raise(&device.tick->after);
    }
}

struct Verdict {
    u64 breach;
    bool has_computed, is_good, latches;

    __device__ Verdict(const Frame& frame, const DeviceState& device) {
        const Tick& tick = *device.tick;
        has_computed = tick.before == NO_BREACH;
        breach = has_computed ? tick.after : tick.before;
        if (has_computed && (frame.failure->step != 0 || frame.failure->foreign_step != 0)) {
            breach =
                Breach{Breach::Port, 0, 0, 0, Cause::FailedTick, device.progress->failed_tick == Action::Latch}
                    .encoded();
        }
        is_good = breach == NO_BREACH;
        // What a segment did to its own memory cannot be undone.
        latches = !is_good && (device.progress->is_faulted || Breach::decode(breach).latches ||
                               (has_computed && tick.has_segments));
    }
};

__device__ inline void commit(const Frame& frame, const DeviceState& device) {
    const Request& request = *device.request;
    Verdict verdict(frame, device);
    if (!request.commits || !(verdict.is_good || device.progress->is_ready)) return;
    u32 outputs = device.outputs_side.elements, states = verdict.is_good ? device.feedback_side.elements : 0;
    for (u32 item = first_item(); item < outputs + states; item += all_threads()) {
        if (item >= outputs) {
            Element next = Element::find(device.feedback_side, item - outputs);
            Bits bits = load(next.in_arena(), next.size());
            if (!next.offends(bits, device.progress->non_finite_state))
                store(next.slot.state + next.index * next.size(), next.size(), bits);
            continue;
        }
        Element output = Element::find(device.outputs_side, item);
        u32 port = device.inputs_side.count + output.port;
        Bits bits = output.get(verdict.is_good ? device.staged : device.outputs);
        if (verdict.latches && device.port_guards[port].has_safe_values)
            bits = nearest(device.element_guards[item].safe, output.slot.dtype);
        output.put(device.outputs, bits);
        if (request.outputs) output.put(request.outputs, bits);
        if (transfers(device)[port].data) write_tensor(transfers(device)[port], output.index, output.slot.dtype, bits);
    }
}

__device__ inline Report report_of(const Frame& frame, const DeviceState& device, const Verdict& verdict) {
    Report report = {*frame.failure};
    report.is_good = verdict.is_good;
    report.has_computed = verdict.has_computed;
    report.has_accepted = device.progress->has_accepted;
    report.clamps = device.tick->input_clamps + (verdict.is_good ? device.tick->output_clamps : 0);
    if (verdict.is_good) return report;

    Breach breach = Breach::decode(verdict.breach);
    report.cause = breach.cause;
    report.latches = breach.latches;
    report.port = breach.port;
    report.element = breach.element;
    report.value =
        breach.value == Breach::Finite
            ? device.element_guards[device.outputs_side.slots[breach.port].first + breach.element].evidence
        : breach.value == Breach::NotANumber ? nan("")
        : breach.value == Breach::Positive   ? f64(INFINITY)
                                                   : f64(-INFINITY);
    return report;
}

// Moves the instance on as the host will when it reads the report, so that queued ticks see the outcome too.
__device__ inline void finish(const Frame& frame, const DeviceState& device) {
    if (threadIdx.x != 0) return;
    const Request& request = *device.request;
    Progress& progress = *device.progress;
    Verdict verdict(frame, device);
    if (request.computes && !request.is_dry_run && verdict.has_computed)
        progress.has_accepted = progress.remembers_inputs;
    Report report = *request.report = report_of(frame, device, verdict);
    if (!request.commits) return;

    const Transfer& word = transfers(device)[device.inputs_side.count + device.outputs_side.count];
    if (word.data) store_anywhere(word.data, sizeof(i32), verdict.is_good ? 0 : status_of(report.cause));
    progress.is_faulted = verdict.latches;
    if (verdict.is_good) {
        progress.blended_ns = min(progress.blended_ns + request.period_ns, LONGEST_NS);
        progress.is_ready = progress.has_left = true;
    }
}
