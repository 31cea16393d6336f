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

    __device__ Objection non_finite(u32 stage, Bits bits, u32 cause, u32 action) const {
        return Objection::non_finite(stage, port, index, to_f64(bits, slot.dtype), cause, action);
    }
};

__device__ inline const Transfer* transfers(const Ledger& ledger) {
    return reinterpret_cast<const Transfer*>(ledger.request + 1);
}

// Fetches the next request across the bus, all its words at once.
__device__ inline void begin(const Frame& frame, const Ledger& ledger) {
    Tick& tick = *ledger.tick;
    const volatile u64* words = ledger.ring + tick.cursor * ledger.request_words;
    for (u32 word = threadIdx.x; word < ledger.request_words; word += BLOCK_THREADS) {
        reinterpret_cast<u64*>(ledger.request)[word] = words[word];
    }
    __syncthreads();
    if (threadIdx.x != 0) return;

    const Request& request = *ledger.request;
    Objection objection = {Objection::Imposed, 0, 0, 0, request.imposed_cause, false};
    tick.cursor = (tick.cursor + 1) % ledger.depth;
    tick.input_clamps = tick.output_clamps = 0;
    tick.after = NO_OBJECTION;
    if (request.computes) {
        tick.before = ledger.standing->is_faulted ? 0 : request.imposed_cause != 0 ? objection.encoded() : NO_OBJECTION;
        *frame.trouble = {};
    }
}

__device__ inline void latch(const Ledger& ledger) {
    for (u32 item = first_item(); item < ledger.inputs_side.elements; item += all_threads()) {
        Element input = Element::find(ledger.inputs_side, item);
        const Transfer& tensor = transfers(ledger)[input.port];
        Bits bits = tensor.data ? read_tensor(tensor, input.index, input.slot.dtype) : input.get(ledger.latched);
        input.put(ledger.latched, bits);
        u32 action = ledger.port_guards[input.port].non_finite;
        if (!input.offends(bits, action)) continue;
        bool can_repair = action == Action::Clamp && ledger.standing->has_accepted &&
                          !input.offends(input.get(ledger.accepted), action);
        if (!can_repair)
            input.non_finite(Objection::Port, bits, Cause::NonFiniteInput, action).raise(&ledger.tick->before);
    }
}

// The steps that follow run whatever the verdict, so a refused tick gives them the last good inputs.
__device__ inline void admit(const Ledger& ledger) {
    bool is_refused = ledger.tick->before != NO_OBJECTION;
    for (u32 item = first_item(); item < ledger.inputs_side.elements; item += all_threads()) {
        Element input = Element::find(ledger.inputs_side, item);
        Bits bits = input.get(ledger.latched);
        bool is_replaced = is_refused || input.offends(bits, ledger.port_guards[input.port].non_finite);
        if (is_replaced) bits = input.get(ledger.accepted);
        store(input.in_arena(), input.size(), bits);
        if (is_refused || ledger.request->rehearses) continue;
        input.put(is_replaced ? ledger.latched : ledger.accepted, bits);
        if (is_replaced) atomicAdd(&ledger.tick->input_clamps, 1);
    }
}

__device__ inline void stash(const Stash& step) {
    if (step.tick->before == NO_OBJECTION && !step.request->rehearses) return;
    for (u64 word = first_item(); word < step.words; word += all_threads()) step.to[word] = step.from[word];
}

// Limits on change hold from row to row, so the thread of a chunk's first row takes the rows below it too.
__device__ inline void stage_output(const Ledger& ledger, Element output) {
    const Slot& slot = output.slot;
    const PortGuards& guards = ledger.port_guards[ledger.inputs_side.count + output.port];
    Shaping shaping = {ledger, slot, guards, output.port};
    u32 rows = shaping.is_needed() ? max(slot.rows, 1u) : 1;
    if (rows > 1 && output.index / slot.row_stride % rows != 0) return;
    Bits above = 0;
    for (u32 row = 0; row < rows; row++, output.index += slot.row_stride) {
        Bits bits = load(output.in_arena(), output.size());
        if (output.offends(bits, guards.non_finite)) {
            Bits last = output.get(ledger.outputs);
            if (guards.non_finite != Action::Clamp || !ledger.standing->has_left ||
                output.offends(last, guards.non_finite)) {
                return output.non_finite(Objection::Port, bits, Cause::NonFiniteOutput, guards.non_finite)
                    .raise(&ledger.tick->after);
            }
            bits = last;
            atomicAdd(&ledger.tick->output_clamps, 1);
        }
        above = shaping.is_needed() ? shaping.apply(output.index, row, bits, above) : bits;
        output.put(ledger.staged, above);
    }
}

__device__ inline void stage(const Ledger& ledger) {
    if (!ledger.request->commits) return;
    u32 outputs = ledger.outputs_side.elements, action = ledger.standing->non_finite_state;
    for (u32 item = first_item(); item < outputs + ledger.feedback_side.elements; item += all_threads()) {
        if (item < outputs) {
            stage_output(ledger, Element::find(ledger.outputs_side, item));
            continue;
        }
        Element next = Element::find(ledger.feedback_side, item - outputs);
        Bits bits = load(next.in_arena(), next.size());
        if (!next.offends(bits, action)) continue;
        if (action == Action::Clamp) atomicAdd(&ledger.tick->output_clamps, 1);
        else next.non_finite(Objection::Feedback, bits, Cause::NonFiniteState, action).raise(&ledger.tick->after);
    }
}

struct Verdict {
    u64 objection;
    bool has_computed, is_good, latches;

    __device__ Verdict(const Frame& frame, const Ledger& ledger) {
        const Tick& tick = *ledger.tick;
        has_computed = tick.before == NO_OBJECTION;
        objection = has_computed ? tick.after : tick.before;
        if (has_computed && (frame.trouble->step != 0 || frame.trouble->foreign_step != 0)) {
            objection =
                Objection{Objection::Port, 0, 0, 0, Cause::FailedTick, ledger.standing->failed_tick == Action::Latch}
                    .encoded();
        }
        is_good = objection == NO_OBJECTION;
        // What a segment did to its own memory cannot be undone.
        latches = !is_good && (ledger.standing->is_faulted || Objection::decode(objection).latches ||
                               (has_computed && tick.has_segments));
    }
};

__device__ inline void commit(const Frame& frame, const Ledger& ledger) {
    const Request& request = *ledger.request;
    Verdict verdict(frame, ledger);
    if (!request.commits || !(verdict.is_good || ledger.standing->is_ready)) return;
    u32 outputs = ledger.outputs_side.elements, states = verdict.is_good ? ledger.feedback_side.elements : 0;
    for (u32 item = first_item(); item < outputs + states; item += all_threads()) {
        if (item >= outputs) {
            Element next = Element::find(ledger.feedback_side, item - outputs);
            Bits bits = load(next.in_arena(), next.size());
            if (!next.offends(bits, ledger.standing->non_finite_state))
                store(next.slot.state + next.index * next.size(), next.size(), bits);
            continue;
        }
        Element output = Element::find(ledger.outputs_side, item);
        u32 port = ledger.inputs_side.count + output.port;
        Bits bits = output.get(verdict.is_good ? ledger.staged : ledger.outputs);
        if (verdict.latches && ledger.port_guards[port].has_safe_values)
            bits = nearest(ledger.element_guards[item].safe, output.slot.dtype);
        output.put(ledger.outputs, bits);
        if (request.outputs) output.put(request.outputs, bits);
        if (transfers(ledger)[port].data) write_tensor(transfers(ledger)[port], output.index, output.slot.dtype, bits);
    }
}

__device__ inline Report report_of(const Frame& frame, const Ledger& ledger, const Verdict& verdict) {
    Report report = {*frame.trouble};
    report.is_good = verdict.is_good;
    report.has_computed = verdict.has_computed;
    report.has_accepted = ledger.standing->has_accepted;
    report.clamps = ledger.tick->input_clamps + (verdict.is_good ? ledger.tick->output_clamps : 0);
    if (verdict.is_good) return report;

    Objection objection = Objection::decode(verdict.objection);
    report.cause = objection.cause;
    report.latches = objection.latches;
    report.port = objection.port;
    report.element = objection.element;
    report.value =
        objection.value == Objection::Finite
            ? ledger.element_guards[ledger.outputs_side.slots[objection.port].first + objection.element].evidence
        : objection.value == Objection::NotANumber ? nan("")
        : objection.value == Objection::Positive   ? f64(INFINITY)
                                                   : f64(-INFINITY);
    return report;
}

// Moves the instance on as the host will when it reads the report, so that queued ticks see the outcome too.
__device__ inline void finish(const Frame& frame, const Ledger& ledger) {
    if (threadIdx.x != 0) return;
    const Request& request = *ledger.request;
    Standing& standing = *ledger.standing;
    Verdict verdict(frame, ledger);
    if (request.computes && !request.rehearses && verdict.has_computed)
        standing.has_accepted = standing.remembers_inputs;
    Report report = *request.report = report_of(frame, ledger, verdict);
    if (!request.commits) return;

    const Transfer& word = transfers(ledger)[ledger.inputs_side.count + ledger.outputs_side.count];
    if (word.data) store_anywhere(word.data, sizeof(i32), verdict.is_good ? 0 : status_of(report.cause));
    standing.is_faulted = verdict.latches;
    if (verdict.is_good) {
        standing.blended_ns = min(standing.blended_ns + request.period_ns, LONGEST_NS);
        standing.is_ready = standing.has_left = true;
    }
}
