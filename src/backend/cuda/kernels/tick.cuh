// The edges of a tick: sample and screen the inputs; check, shape and commit the outputs.
//
// No step reads what another thread writes in the same step, so each can be spread over many blocks. Only `begin`
// and `finish` need a single block.
#pragma once

#include "screening.cuh"
#include "shaping.cuh"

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
    tick.input_clamps = tick.output_clamps = tick.is_behind = 0;
    tick.after = NO_BREACH;
    if (request.computes) {
        tick.before = device.progress->is_faulted ? 0 : request.imposed_cause != 0 ? breach.encoded() : NO_BREACH;
        *frame.failure = {};
    }
}

__device__ inline void take_over(const DeviceState& device, u32 item, u32 guard) {
    Element next = Element::find(device.feedback_side, item);
    Bits bits = load(next.in_arena(), next.size());
    if (!next.offends(bits, guard)) store(next.slot.state + next.index * next.size(), next.size(), bits);
}

// The feedback of a tick that the host has committed.
__device__ inline void feed(const DeviceState& device) {
    if (!device.request->feeds) return;
    for (u32 item = first_item(); item < device.feedback_side.elements; item += all_threads()) {
        take_over(device, item, device.request->feedback_guard);
    }
}

__device__ inline void sample(const DeviceState& device) {
    for (u32 item = first_item(); item < device.inputs_side.elements; item += all_threads()) {
        Element input = Element::find(device.inputs_side, item);
        const Transfer& tensor = transfers(device)[input.port];
        Screening screening = {device, device.input_guards[input.port], tensor.data ? &tensor : nullptr};
        Bits bits = screening.sample(input);
        if (tensor.data) input.put(device.sampled, bits);
        Screened screened = screening.screen(input, bits);
        store(input.in_arena(), input.size(), screened.bits);
        if (screened.breach != NO_BREACH) atomicMin(&device.tick->before, screened.breach);
        if (screened.clamps != 0) atomicAdd(&device.tick->input_clamps, screened.clamps);
    }
}

// The steps that follow run whatever the verdict, so a refused tick gives them the last good inputs.
__device__ inline void admit(const DeviceState& device) {
    bool is_refused = device.tick->before != NO_BREACH;
    if (!is_refused && device.request->is_dry_run) return;
    for (u32 item = first_item(); item < device.inputs_side.elements; item += all_threads()) {
        Element input = Element::find(device.inputs_side, item);
        if (is_refused) {
            store(input.in_arena(), input.size(), input.get(device.accepted));
            continue;
        }
        Bits bits = load(input.in_arena(), input.size());
        input.put(device.accepted, bits);
        if (device.request->inputs && device.input_guards[input.port].is_measured)
            input.put(device.request->inputs, bits);
        if (device.tick->input_clamps != 0) input.put(device.sampled, bits);
    }
}

__device__ inline void backup(const Backup& step) {
    if (step.tick->before == NO_BREACH && !step.request->is_dry_run) return;
    for (u64 word = first_item(); word < step.words; word += all_threads()) step.to[word] = step.from[word];
}

// Limits on change hold from row to row, so the thread of a chunk's first row takes the rows below it too.
__device__ inline void stage_output(const DeviceState& device, Element output) {
    const Slot& slot = output.slot;
    const OutputGuards& guards = device.output_guards[output.port];
    bool is_shaped = Shaping{device, output, 0}.is_needed();
    u32 rows = is_shaped ? max(slot.rows, 1u) : 1;
    if (rows > 1 && output.index / slot.row_stride % rows != 0) return;
    Above above = {};
    for (u32 row = 0; row < rows; row++, output.index += slot.row_stride) {
        Bits bits = load(output.in_arena(), output.size());
        if (output.offends(bits, guards.non_finite)) {
            Bits last = output.get(device.outputs);
            if (guards.non_finite != Action::Clamp || !device.ports[output.port].has_left ||
                output.offends(last, guards.non_finite)) {
                return output.non_finite(Breach::Port, bits, Cause::NonFiniteOutput, guards.non_finite)
                    .raise(&device.tick->after);
            }
            bits = last;
            atomicAdd(&device.tick->output_clamps, 1);
        }
        output.put(device.staged, is_shaped ? Shaping{device, output, row}.apply(bits, above) : bits);
    }
}

__device__ inline void stage(const DeviceState& device) {
    const Request& request = *device.request;
    if (!request.commits && !request.outputs) return;
    u32 outputs = device.outputs_side.elements, action = device.progress->non_finite_state;
    for (u32 item = first_item(); item < outputs + device.feedback_side.elements; item += all_threads()) {
        if (item < outputs) {
            Element output = Element::find(device.outputs_side, item);
            if (request.commits) stage_output(device, output);
            else output.put(request.outputs, load(output.in_arena(), output.size()));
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
    if (!request.commits) return;
    u32 outputs = device.outputs_side.elements, states = verdict.is_good ? device.feedback_side.elements : 0;
    for (u32 item = first_item(); item < outputs + states; item += all_threads()) {
        if (item >= outputs) {
            take_over(device, item - outputs, device.progress->non_finite_state);
            continue;
        }
        Element output = Element::find(device.outputs_side, item);
        const OutputGuards& guards = device.output_guards[output.port];
        bool is_safe = verdict.latches && guards.has_safe_values;
        Bits bits = is_safe ? nearest(device.element_guards[item].safe, output.slot.dtype)
                            : output.get(verdict.is_good ? device.staged : device.outputs);
        output.put(device.outputs, bits);
        if (is_safe) device.carry[item] = 0;
        if (verdict.is_good && guards.rate != Action::Off) device.carry[item] = device.staged_carry[item];
        if (request.outputs) output.put(request.outputs, bits);
        const Transfer& tensor = transfers(device)[device.inputs_side.count + output.port];
        if (tensor.data && (verdict.is_good || is_safe || device.ports[output.port].is_ready))
            write_tensor(tensor, output.index, output.slot.dtype, bits);
    }
}

// The finite value that a breach is about. A refused input is judged again, since nothing of it has changed.
__device__ inline f64 evidence(const DeviceState& device, const Breach& breach) {
    if (breach.cause == Cause::Limit || breach.cause == Cause::Rate)
        return device.element_guards[device.outputs_side.slots[breach.port].first + breach.element].evidence;
    Element input = {device.inputs_side.slots[breach.port], breach.port, breach.element};
    Screening screening = {device, device.input_guards[breach.port], nullptr};
    return (breach.is_of_rotation() ? screening.rotation(input, input, {})
                                    : screening.alone(input, screening.sample(input)))
        .evidence;
}

__device__ inline Report report_of(const Frame& frame, const DeviceState& device, const Verdict& verdict) {
    Report report = {*frame.failure};
    report.is_good = verdict.is_good;
    report.has_computed = verdict.has_computed;
    report.has_accepted = device.progress->has_accepted;
    report.is_behind = device.tick->is_behind;
    if (verdict.has_computed) report.input_clamps = device.tick->input_clamps;
    if (verdict.is_good) report.output_clamps = device.tick->output_clamps;
    if (verdict.is_good) return report;

    Breach breach = Breach::decode(verdict.breach);
    report.cause = breach.cause;
    report.latches = breach.latches;
    report.port = breach.port;
    report.element = breach.element;
    report.value = breach.value == Breach::Finite ? evidence(device, breach)
                   : breach.value == Breach::NotANumber ? nan("")
                   : breach.value == Breach::Positive ? f64(INFINITY)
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
    if (verdict.latches || (verdict.is_good && progress.next_blend != 0)) {
        for (u32 output = 0; output < device.outputs_side.count; output++) {
            const OutputGuards& guards = device.output_guards[output];
            OutputState& port = device.ports[output];
            if (verdict.is_good) port = {blend_duration(guards, port), true, true, false};
            else if (guards.has_safe_values) port.is_ready = port.has_left = true;
        }
    }
    if (verdict.is_good) {
        progress.blended_ns =
            min((progress.next_blend != 0 ? 0 : progress.blended_ns) + request.pace.period_ns, LONGEST_NS);
        progress.next_blend = progress.played_ns = 0;
        progress.is_playing = true;
        progress.is_returning = device.tick->is_behind;
    } else if (progress.is_playing && request.pace.playback == Playback::Stepped) {
        progress.played_ns = min(progress.played_ns + request.pace.elapsed_ns, LONGEST_NS);
    }
}
