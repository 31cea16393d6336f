// A thin C++17 layer over spinal.h, whose comments hold here too. It needs neither exceptions nor RTTI.
// SPDX-License-Identifier: Apache-2.0
//
// - Each class owns one handle and can be moved, not copied. get() lends the handle to a C call.
// - `spinal_<object>_<verb>(object, ...)` is `object.verb(...)`, and returns a Status, or a Result that holds its
//   out-parameter. A getter drops its `get_`.
// - A call that is real-time in C is real-time here: this layer allocates only in set-up calls.

#ifndef SPINAL_HPP
#define SPINAL_HPP

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "spinal.h"

namespace spinal {

// ======== Statuses ========

// What or_throw() throws. Nothing else does.
class Error : public std::runtime_error {
public:
    Error(spinal_status code, const char *message) : std::runtime_error(message), code_(code) {}
    spinal_status code() const noexcept { return code_; }

private:
    spinal_status code_;
};

// What a call came to. It is true on success.
class [[nodiscard]] Status {
public:
    constexpr Status(spinal_status code = SPINAL_OK, const char *message = nullptr) noexcept
        : code_(code), message_(message) {}

    explicit operator bool() const noexcept { return code_ == SPINAL_OK; }
    spinal_status code() const noexcept { return code_; }
    const char *name() const noexcept { return spinal_status_name(code_); }
    // The explanation, or else the name. It is borrowed from the thread or the object, until their next failure.
    const char *message() const noexcept { return message_ && *message_ ? message_ : name(); }

#ifdef __cpp_exceptions
    void or_throw() const {
        if (!*this) throw Error(code_, message());
    }
#endif

private:
    spinal_status code_;
    const char *message_;
};

// A status that comes with a value on success. As with std::optional, test it before `*` or `->`.
template <class T>
class [[nodiscard]] Result : public Status {
public:
    Result(Status status, T value) : Status(status) {
        if (status) value_.emplace(std::move(value));
    }

    T &operator*() & { return *value_; }
    const T &operator*() const & { return *value_; }
    T operator*() && { return std::move(*value_); }
    T *operator->() { return &*value_; }
    const T *operator->() const { return &*value_; }

#ifdef __cpp_exceptions
    T or_throw() && {
        Status::or_throw();
        return std::move(*value_);
    }
    const T &or_throw() const & {
        Status::or_throw();
        return *value_;
    }
#endif

private:
    std::optional<T> value_;
};

namespace detail {

// A struct that starts with `struct_size`, prepared by its `_init`.
template <class C, spinal_status (*init)(C *, size_t)>
struct Prepared : C {
    Prepared() noexcept : C{} { init(this, sizeof(C)); }
};

// `explain` is where the object keeps the messages of its real-time calls, if it does.
template <class C, void (*destroy)(C *), auto explain = nullptr>
class Handle {
public:
    Handle() = default;
    // Takes over a handle from a C call.
    explicit Handle(C *handle) noexcept : handle_(handle) {}

    C *get() const noexcept { return handle_.get(); }
    // Gives the handle up. The caller frees it.
    [[nodiscard]] C *release() noexcept { return handle_.release(); }

protected:
    Status real_time(spinal_status code) const noexcept {
        if constexpr (!std::is_null_pointer_v<decltype(explain)>) {
            // A second thread that is turned away must not read the first one's message.
            if (code != SPINAL_OK && code != SPINAL_BUSY) return {code, explain(get())};
        }
        return code;
    }

    // Makes a real-time call whose last parameter gets a T.
    template <class T, class Call, class... Arguments>
    Result<T> real_time_result(Call call, Arguments... arguments) const noexcept {
        T value{};
        Status status = real_time(call(get(), arguments..., &value));
        return {status, value};
    }

private:
    struct Destroy {
        void operator()(C *handle) const noexcept { destroy(handle); }
    };
    std::unique_ptr<C, Destroy> handle_;
};

inline Status set_up(spinal_status code) { return code == SPINAL_OK ? Status() : Status(code, spinal_last_error()); }

// Makes a set-up call whose last parameter gets a T, or the `Raw` handle that a T takes over.
template <class T, class Raw = T, class Call, class... Arguments>
Result<T> set_up_result(Call call, Arguments... arguments) {
    Raw value{};
    Status status = set_up(call(arguments..., &value));
    return {status, T(value)};
}

// Makes a set-up call whose last parameter gets a text to free.
template <class Call, class... Arguments>
Result<std::string> set_up_text(Call call, Arguments... arguments) {
    char *text = nullptr;
    Status status = set_up(call(arguments..., &text));
    auto destroy = [](char *owned) { std::free(owned); };
    std::unique_ptr<char, decltype(destroy)> owner(text, destroy);
    return {status, text ? text : ""};
}

inline std::vector<const char *> pointers(const std::vector<std::string> &texts) {
    std::vector<const char *> result;
    for (const std::string &text : texts) result.push_back(text.c_str());
    return result;
}

template <class T>
constexpr spinal_dtype dtype_of() {
    static_assert(std::is_integral_v<T> || std::is_same_v<T, float> || std::is_same_v<T, double>,
                  "describe other element types with spinal_tensor()");
    if (std::is_same_v<T, bool>) return SPINAL_BOOL;
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? SPINAL_FLOAT32 : SPINAL_FLOAT64;
    if (sizeof(T) == 1) return std::is_signed_v<T> ? SPINAL_INT8 : SPINAL_UINT8;
    if (sizeof(T) == 2) return std::is_signed_v<T> ? SPINAL_INT16 : SPINAL_UINT16;
    if (sizeof(T) == 4) return std::is_signed_v<T> ? SPINAL_INT32 : SPINAL_UINT32;
    return std::is_signed_v<T> ? SPINAL_INT64 : SPINAL_UINT64;
}

// Borrows data for Spinal to read or, if `is_written`, to write.
template <bool is_written>
class View {
public:
    // A descriptor as it is, such as one of strided or CUDA memory.
    View(const DLTensor &tensor) noexcept : tensor_(tensor) {}

    // Packed elements of a given shape, as in `{history, {5, 45}}`.
    template <class T, size_t rank>
    View(T *data, const int64_t (&shape)[rank]) noexcept : owns_shape_(true) {
        static_assert(!(is_written && std::is_const_v<T>), "an output needs memory that is not const");
        static_assert(rank <= std::tuple_size_v<decltype(shape_)>, "describe more axes with spinal_tensor()");
        for (size_t axis = 0; axis < rank; axis++) shape_[axis] = shape[axis];
        using Element = std::remove_const_t<T>;
        tensor_ = spinal_tensor(const_cast<Element *>(data), dtype_of<Element>(), rank, shape_.data());
    }

    // An array, a vector or a span, as one axis.
    template <class Range, class = decltype(std::data(std::declval<Range &>()))>
    View(Range &range) noexcept : View(std::data(range), {static_cast<int64_t>(std::size(range))}) {}

    // The descriptor, which points into this view.
    const DLTensor *get() noexcept {
        if (owns_shape_) tensor_.shape = shape_.data();
        return &tensor_;
    }

private:
    DLTensor tensor_{};
    std::array<int64_t, 8> shape_{};
    bool owns_shape_ = false;
};

}  // namespace detail

// ======== Arguments and answers ========

using ConstTensor = detail::View<false>;
using Tensor = detail::View<true>;

// The C structs, born with their defaults.
using AxisInfo = detail::Prepared<spinal_axis_info, spinal_axis_info_init>;
using Fault = detail::Prepared<spinal_fault, spinal_fault_init>;
using LoadOptions = detail::Prepared<spinal_load_options, spinal_load_options_init>;
using LoopOptions = detail::Prepared<spinal_loop_options, spinal_loop_options_init>;
using PipelineInfo = detail::Prepared<spinal_pipeline_info, spinal_pipeline_info_init>;
using PortInfo = detail::Prepared<spinal_port_info, spinal_port_info_init>;
using Reading = detail::Prepared<spinal_reading, spinal_reading_init>;
using RealTimeInfo = detail::Prepared<spinal_real_time_info, spinal_real_time_info_init>;
using RecordingInfo = detail::Prepared<spinal_recording_info, spinal_recording_info_init>;
using RecordOptions = detail::Prepared<spinal_record_options, spinal_record_options_init>;
using Sampling = detail::Prepared<spinal_sampling, spinal_sampling_init>;
using Statistics = detail::Prepared<spinal_statistics, spinal_statistics_init>;
using StepInfo = detail::Prepared<spinal_step_info, spinal_step_info_init>;

// As spinal_mapping. By default a tensor has its port's order and type.
struct Mapping {
    std::vector<std::string> names = {};
    uint32_t flags = 0;
};

// As spinal_values. With no values, it stands for null.
struct Values {
    std::vector<double> values = {};
    std::vector<std::string> names = {};
};

namespace detail {

// These two are temporaries, which last until the end of the C call that they are made for.
class RawMapping {
public:
    explicit RawMapping(const Mapping &mapping) : names_(pointers(mapping.names)) {
        raw_.names = names_.empty() ? nullptr : names_.data();
        raw_.name_count = static_cast<uint32_t>(names_.size());
        raw_.flags = mapping.flags;
    }
    operator const spinal_mapping *() const { return &raw_; }

private:
    std::vector<const char *> names_;
    Prepared<spinal_mapping, spinal_mapping_init> raw_;
};

class RawValues {
public:
    explicit RawValues(const Values &values) : names_(pointers(values.names)) {
        raw_ = {values.values.data(), values.values.size(), names_.empty() ? nullptr : names_.data()};
        // C reads as many names as values. With neither, it refuses the pair.
        if (raw_.names && names_.size() != raw_.count) raw_.count = 0;
    }
    operator const spinal_values *() const { return raw_.count || raw_.names ? &raw_ : nullptr; }

private:
    std::vector<const char *> names_;
    spinal_values raw_{};
};

}  // namespace detail

inline Result<size_t> find_component(spinal_role role, const std::string &name) {
    return detail::set_up_result<size_t>(spinal_role_find_component, role, name.c_str());
}

inline Result<std::string> inspect(const std::string &path, const LoadOptions &options = {}) {
    return detail::set_up_text(spinal_inspect, path.c_str(), &options);
}

inline Result<std::string> doctor(const char *ort_library = nullptr) {
    return detail::set_up_text(spinal_doctor, ort_library);
}

// ======== Objects ========

class Pipeline : public detail::Handle<spinal_pipeline, spinal_pipeline_free> {
public:
    using Handle::Handle;

    static Result<Pipeline> load(const std::string &path, const LoadOptions &options = {}) {
        return detail::set_up_result<Pipeline, spinal_pipeline *>(spinal_pipeline_load, path.c_str(), &options);
    }
    static Result<Pipeline> load_from_memory(const std::vector<spinal_file> &files, const LoadOptions &options = {}) {
        return detail::set_up_result<Pipeline, spinal_pipeline *>(spinal_pipeline_load_from_memory, files.data(),
                                                                  files.size(), &options);
    }

    Result<PipelineInfo> info() const { return detail::set_up_result<PipelineInfo>(spinal_pipeline_get_info, get()); }
    Result<size_t> find_input(const std::string &name) const {
        return detail::set_up_result<size_t>(spinal_pipeline_find_input, get(), name.c_str());
    }
    Result<size_t> find_output(const std::string &name) const {
        return detail::set_up_result<size_t>(spinal_pipeline_find_output, get(), name.c_str());
    }
    Result<PortInfo> input(size_t input) const {
        return detail::set_up_result<PortInfo>(spinal_pipeline_get_input, get(), input);
    }
    Result<PortInfo> output(size_t output) const {
        return detail::set_up_result<PortInfo>(spinal_pipeline_get_output, get(), output);
    }
    Result<AxisInfo> input_axis(size_t input, size_t axis) const {
        return detail::set_up_result<AxisInfo>(spinal_pipeline_get_input_axis, get(), input, axis);
    }
    Result<AxisInfo> output_axis(size_t output, size_t axis) const {
        return detail::set_up_result<AxisInfo>(spinal_pipeline_get_output_axis, get(), output, axis);
    }
    Result<std::vector<uint8_t>> find_driven(size_t output, const Mapping &mapping) const {
        std::vector<uint8_t> driven(mapping.names.size());
        spinal_status code = spinal_pipeline_find_driven(get(), output, detail::RawMapping(mapping), driven.data());
        return {detail::set_up(code), std::move(driven)};
    }
    Status verify(const char *trace = nullptr, const spinal_tolerance *tolerance = nullptr) const {
        return detail::set_up(spinal_pipeline_verify(get(), trace, tolerance));
    }
};

class Guards : public detail::Handle<spinal_guards, spinal_guards_free> {
public:
    using Handle::Handle;

    static Result<Guards> create(const Pipeline &pipeline) {
        return detail::set_up_result<Guards, spinal_guards *>(spinal_guards_create, pipeline.get());
    }

    Status set_non_finite_input(size_t input, spinal_action action) {
        return detail::set_up(spinal_guards_set_non_finite_input(get(), input, action));
    }
    Status set_input_limits(size_t input, const Values &lowest, const Values &highest, spinal_action action) {
        return detail::set_up(spinal_guards_set_input_limits(get(), input, detail::RawValues(lowest),
                                                             detail::RawValues(highest), action));
    }
    Status set_unit_length(size_t input, double tolerance, spinal_action action) {
        return detail::set_up(spinal_guards_set_unit_length(get(), input, tolerance, action));
    }
    Status set_max_tilt(size_t input, double radians, const char *order, spinal_action action) {
        return detail::set_up(spinal_guards_set_max_tilt(get(), input, radians, order, action));
    }
    Status set_non_finite_output(size_t output, spinal_action action) {
        return detail::set_up(spinal_guards_set_non_finite_output(get(), output, action));
    }
    Status set_non_finite_state(spinal_action action) {
        return detail::set_up(spinal_guards_set_non_finite_state(get(), action));
    }
    Status set_failed_tick(spinal_action action) {
        return detail::set_up(spinal_guards_set_failed_tick(get(), action));
    }
    Status set_limits(size_t output, const Values &lowest, const Values &highest, spinal_action action) {
        return detail::set_up(
            spinal_guards_set_limits(get(), output, detail::RawValues(lowest), detail::RawValues(highest), action));
    }
    Status set_rate_limit(size_t output, const Values &per_second, spinal_action action) {
        return detail::set_up(spinal_guards_set_rate_limit(get(), output, detail::RawValues(per_second), action));
    }
    Status set_blend(size_t output, int64_t duration_ns, const Values &pose = {}) {
        return detail::set_up(spinal_guards_set_blend(get(), output, duration_ns, detail::RawValues(pose)));
    }
    Status set_blend_from_input(size_t output, int64_t duration_ns, size_t input) {
        return detail::set_up(spinal_guards_set_blend_from_input(get(), output, duration_ns, input));
    }
    Status set_safe_values(size_t output, const Values &values) {
        return detail::set_up(spinal_guards_set_safe_values(get(), output, detail::RawValues(values)));
    }
    Status set_period(int64_t period_ns) { return detail::set_up(spinal_guards_set_period(get(), period_ns)); }
    Status set_max_input_age(size_t input, int64_t age_ns, spinal_action action) {
        return detail::set_up(spinal_guards_set_max_input_age(get(), input, age_ns, action));
    }
    Status set_max_output_age(int64_t age_ns, spinal_action action) {
        return detail::set_up(spinal_guards_set_max_output_age(get(), age_ns, action));
    }
    Status set_max_misses(uint32_t count, spinal_action action) {
        return detail::set_up(spinal_guards_set_max_misses(get(), count, action));
    }
};

class Profile : public detail::Handle<spinal_profile, spinal_profile_free> {
public:
    using Handle::Handle;

    Result<size_t> count_steps() const { return detail::set_up_result<size_t>(spinal_profile_count_steps, get()); }
    Result<StepInfo> step(size_t step) const {
        return detail::set_up_result<StepInfo>(spinal_profile_get_step, get(), step);
    }
    Status save_timeline(const std::string &path) const {
        return detail::set_up(spinal_profile_save_timeline(get(), path.c_str()));
    }
};

class Channel : public detail::Handle<spinal_channel, spinal_channel_free> {
public:
    using Handle::Handle;

    // `values` is an array, a vector or a span of doubles.
    template <class Range>
    Status write(const Range &values, int64_t time_ns = SPINAL_NOW) noexcept {
        return spinal_channel_write(get(), std::data(values), std::size(values), time_ns);
    }
};

namespace detail {

inline Result<Channel> create_channel(spinal_instance *instance, spinal_loop *loop, const std::string &name,
                                      const std::vector<std::string> &elements) {
    return set_up_result<Channel, spinal_channel *>(spinal_channel_create, instance, loop, name.c_str(),
                                                    pointers(elements).data(), elements.size());
}

}  // namespace detail

class Instance : public detail::Handle<spinal_instance, spinal_instance_free, spinal_instance_last_error> {
public:
    using Handle::Handle;

    static Result<Instance> create(const Pipeline &pipeline) {
        return detail::set_up_result<Instance, spinal_instance *>(spinal_instance_create, pipeline.get());
    }

    Status bind_input(uint32_t set, size_t input, ConstTensor tensor, const Mapping &mapping = {}) {
        return detail::set_up(spinal_instance_bind_input(get(), set, input, tensor.get(), detail::RawMapping(mapping)));
    }
    Status bind_output(uint32_t set, size_t output, Tensor tensor, const Mapping &mapping = {}) {
        return detail::set_up(
            spinal_instance_bind_output(get(), set, output, tensor.get(), detail::RawMapping(mapping)));
    }
    Status bind_named(uint32_t set, const std::string &name, Tensor tensor, const Mapping &mapping = {}) {
        return detail::set_up(
            spinal_instance_bind_named(get(), set, name.c_str(), tensor.get(), detail::RawMapping(mapping)));
    }
    Status check_inputs(uint32_t set = 0) { return detail::set_up(spinal_instance_check_inputs(get(), set)); }
    Status bind_status(uint32_t set, Tensor tensor) {
        return detail::set_up(spinal_instance_bind_status(get(), set, tensor.get()));
    }
    Status unbind_input(uint32_t set, size_t input) {
        return detail::set_up(spinal_instance_unbind_input(get(), set, input));
    }
    Status unbind_output(uint32_t set, size_t output) {
        return detail::set_up(spinal_instance_unbind_output(get(), set, output));
    }
    Status unbind_status(uint32_t set) { return detail::set_up(spinal_instance_unbind_status(get(), set)); }

    Status write(size_t input, ConstTensor tensor, uint32_t flags = 0) noexcept {
        return real_time(spinal_instance_write(get(), input, tensor.get(), flags));
    }
    Status read(size_t output, Tensor tensor, uint32_t flags = 0) noexcept {
        return real_time(spinal_instance_read(get(), output, tensor.get(), flags));
    }
    Status step(uint32_t set = 0) noexcept { return real_time(spinal_instance_step_set(get(), set)); }
    Status step_elapsed(uint32_t set, int64_t elapsed_ns) noexcept {
        return real_time(spinal_instance_step_elapsed(get(), set, elapsed_ns));
    }
    Status warm() noexcept { return real_time(spinal_instance_warm(get())); }
    Status reset() noexcept { return real_time(spinal_instance_reset(get())); }
    Status collect() { return detail::set_up(spinal_instance_collect(get())); }

    Result<size_t> snapshot_size() noexcept { return real_time_result<size_t>(spinal_instance_snapshot_size); }
    Status save(void *snapshot, size_t size) noexcept { return real_time(spinal_instance_save(get(), snapshot, size)); }
    Status restore(const void *snapshot, size_t size) noexcept {
        return real_time(spinal_instance_restore(get(), snapshot, size));
    }

    Result<spinal_operation> submit(uint32_t set = 0, spinal_cuda_sync sync = {},
                                    spinal_cuda_signal signal = {}) noexcept {
        return real_time_result<spinal_operation>(spinal_instance_submit, set, &sync, &signal);
    }
    Result<spinal_operation> submit_write(size_t input, ConstTensor tensor, uint32_t flags = 0,
                                          spinal_cuda_sync sync = {}) noexcept {
        return real_time_result<spinal_operation>(spinal_instance_submit_write, input, tensor.get(), flags, &sync);
    }
    Result<spinal_operation> submit_read(size_t output, Tensor tensor, uint32_t flags = 0, spinal_cuda_sync sync = {},
                                         spinal_cuda_signal signal = {}) noexcept {
        return real_time_result<spinal_operation>(spinal_instance_submit_read, output, tensor.get(), flags, &sync,
                                                  &signal);
    }
    Result<spinal_operation> give(size_t input, DLManagedTensorVersioned *tensor, uint32_t flags = 0,
                                  spinal_cuda_sync sync = {}) noexcept {
        return real_time_result<spinal_operation>(spinal_instance_give, input, tensor, flags, &sync);
    }
    Status wait(spinal_operation operation, int64_t timeout_ns = -1) noexcept {
        return real_time(spinal_instance_wait(get(), operation, timeout_ns));
    }

    Status set_guards(const Guards &guards) { return detail::set_up(spinal_instance_set_guards(get(), guards.get())); }
    Status trip() noexcept { return real_time(spinal_instance_trip(get())); }
    Status clear() noexcept { return real_time(spinal_instance_clear(get())); }
    Status request_mode(const char *mode) noexcept { return real_time(spinal_instance_request_mode(get(), mode)); }
    Result<Fault> fault() noexcept { return real_time_result<Fault>(spinal_instance_get_fault); }

    Status record(const std::string &path, const RecordOptions &options = {}) {
        return detail::set_up(spinal_instance_record(get(), path.c_str(), &options));
    }
    Result<RecordingInfo> recording() noexcept {
        return real_time_result<RecordingInfo>(spinal_instance_get_recording);
    }
    Status stop_recording() { return detail::set_up(spinal_instance_stop_recording(get())); }
    Result<Channel> channel(const std::string &name, const std::vector<std::string> &elements) {
        return detail::create_channel(get(), nullptr, name, elements);
    }
    Result<Profile> profile(uint64_t ticks, spinal_step_kind kinds = 0) {
        return detail::set_up_result<Profile, spinal_profile *>(spinal_instance_profile, get(), ticks, kinds);
    }
};

class Loop : public detail::Handle<spinal_loop, spinal_loop_free> {
public:
    using Handle::Handle;

    // Here and in swap(), the instance is taken only on success.
    static Result<Loop> create(Instance &&instance, const LoopOptions &options = {}) {
        auto loop = detail::set_up_result<Loop, spinal_loop *>(spinal_loop_create, instance.get(), &options);
        if (loop) static_cast<void>(instance.release());
        return loop;
    }
    Result<Instance> finish() && {
        auto instance = detail::set_up_result<Instance, spinal_instance *>(spinal_loop_finish, get());
        if (instance) static_cast<void>(release());
        return instance;
    }

    Status add_feed(Loop &feed, const std::vector<spinal_link> &links = {}) {
        return detail::set_up(spinal_loop_add_feed(get(), feed.get(), links.data(), links.size()));
    }
    Result<std::pair<Loop, Pipeline>> feed(size_t index) const {
        spinal_loop *loop = nullptr;
        spinal_pipeline *pipeline = nullptr;
        Status status = detail::set_up(spinal_loop_get_feed(get(), index, &loop, &pipeline));
        return {status, {Loop(loop), Pipeline(pipeline)}};
    }

    Status check_inputs() const { return detail::set_up(spinal_loop_check_inputs(get())); }
    Status start() { return detail::set_up(spinal_loop_start(get())); }
    Status run() { return detail::set_up(spinal_loop_run(get())); }
    Status stop() { return detail::set_up(spinal_loop_stop(get())); }
    Status advance(int64_t step_ns) { return detail::set_up(spinal_loop_advance(get(), step_ns)); }
    Status inject_compute(int64_t time_ns) { return detail::set_up(spinal_loop_inject_compute(get(), time_ns)); }
    Status trigger() noexcept { return spinal_loop_trigger(get()); }
    Status collect() { return detail::set_up(spinal_loop_collect(get())); }

    Result<int64_t> now() const noexcept { return real_time_result<int64_t>(spinal_loop_now); }
    Result<Statistics> statistics() const noexcept { return real_time_result<Statistics>(spinal_loop_get_statistics); }
    Result<RealTimeInfo> real_time() const {
        return detail::set_up_result<RealTimeInfo>(spinal_loop_get_real_time, get());
    }

    Result<spinal_ticket> request(spinal_request request) noexcept {
        return real_time_result<spinal_ticket>(spinal_loop_request, request);
    }
    Result<spinal_ticket> request_mode(const char *mode) noexcept {
        return real_time_result<spinal_ticket>(spinal_loop_request_mode, mode);
    }
    Result<spinal_ticket> set_guards(const Guards &guards) {
        return detail::set_up_result<spinal_ticket>(spinal_loop_set_guards, get(), guards.get());
    }
    Result<spinal_ticket> swap(Instance &&instance) {
        auto ticket = detail::set_up_result<spinal_ticket>(spinal_loop_swap, get(), instance.get());
        if (ticket) static_cast<void>(instance.release());
        return ticket;
    }
    Result<Instance> reclaim(spinal_ticket ticket) {
        return detail::set_up_result<Instance, spinal_instance *>(spinal_loop_reclaim, get(), ticket);
    }
    Result<uint64_t> acknowledged(spinal_ticket ticket) const noexcept {
        return real_time_result<uint64_t>(spinal_loop_acknowledged, ticket);
    }
    Result<uint64_t> wait(spinal_ticket ticket, int64_t timeout_ns = -1) noexcept {
        return real_time_result<uint64_t>(spinal_loop_wait, ticket, timeout_ns);
    }

    Result<spinal_ticket> record(const std::string &path, const RecordOptions &options = {}) {
        return detail::set_up_result<spinal_ticket>(spinal_loop_record, get(), path.c_str(), &options);
    }
    Result<RecordingInfo> stop_recording() {
        return detail::set_up_result<RecordingInfo>(spinal_loop_stop_recording, get());
    }
    Result<Channel> channel(const std::string &name, const std::vector<std::string> &elements) {
        return detail::create_channel(nullptr, get(), name, elements);
    }
};

class Writer : public detail::Handle<spinal_writer, spinal_writer_free, spinal_writer_last_error> {
public:
    using Handle::Handle;

    static Result<Writer> create(Loop &loop, const std::vector<size_t> &inputs) {
        return detail::set_up_result<Writer, spinal_writer *>(spinal_writer_create, loop.get(), inputs.data(),
                                                              inputs.size());
    }

    Status bind(size_t input, ConstTensor tensor, const Mapping &mapping = {}) {
        return detail::set_up(spinal_writer_bind(get(), input, tensor.get(), detail::RawMapping(mapping)));
    }
    Status bind_named(const std::string &name, ConstTensor tensor, const Mapping &mapping = {}) {
        return detail::set_up(spinal_writer_bind_named(get(), name.c_str(), tensor.get(), detail::RawMapping(mapping)));
    }
    Result<uint64_t> commit(int64_t time_ns = SPINAL_NOW) noexcept {
        return real_time_result<uint64_t>(spinal_writer_commit, time_ns);
    }
    Result<uint64_t> commit_after(spinal_cuda_sync sync, int64_t time_ns = SPINAL_NOW) noexcept {
        return real_time_result<uint64_t>(spinal_writer_commit_after, &sync, time_ns);
    }
    Result<uint64_t> latched() noexcept { return real_time_result<uint64_t>(spinal_writer_latched); }
};

class Reader : public detail::Handle<spinal_reader, spinal_reader_free, spinal_reader_last_error> {
public:
    using Handle::Handle;

    static Result<Reader> create(Loop &loop) {
        return detail::set_up_result<Reader, spinal_reader *>(spinal_reader_create, loop.get());
    }

    Status bind(size_t output, Tensor tensor, const Mapping &mapping = {}) {
        return detail::set_up(spinal_reader_bind(get(), output, tensor.get(), detail::RawMapping(mapping)));
    }
    Status bind_named(const std::string &name, Tensor tensor, const Mapping &mapping = {}) {
        return detail::set_up(spinal_reader_bind_named(get(), name.c_str(), tensor.get(), detail::RawMapping(mapping)));
    }
    Status bind_row(size_t output, Tensor tensor, const Mapping &mapping = {}) {
        return detail::set_up(spinal_reader_bind_row(get(), output, tensor.get(), detail::RawMapping(mapping)));
    }
    Status read() noexcept { return real_time(spinal_reader_read(get())); }
    Status wait(int64_t timeout_ns = -1) noexcept { return real_time(spinal_reader_wait(get(), timeout_ns)); }
    Status sample(size_t output, int64_t time_ns = SPINAL_NOW, const Sampling &sampling = {}) noexcept {
        return real_time(spinal_reader_sample(get(), output, time_ns, &sampling));
    }
    Result<Reading> reading() noexcept { return real_time_result<Reading>(spinal_reader_get_reading); }
    Result<Fault> fault() noexcept { return real_time_result<Fault>(spinal_reader_get_fault); }
};

}  // namespace spinal

#endif
