// Uses spinal.hpp as a controller would. It compiles with and without exceptions.

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <spinal.hpp>

#define CHECK(condition) ((condition) ? void() : (std::printf("line %d: %s\n", __LINE__, #condition), std::exit(1)))

static_assert(!std::is_copy_constructible_v<spinal::Instance>);
static_assert(std::is_nothrow_move_constructible_v<spinal::Instance>);
static_assert(sizeof(spinal::Instance) == sizeof(spinal_instance *));
static_assert(!std::is_constructible_v<spinal::ConstTensor, std::vector<float> &&>, "a temporary would dangle");

constexpr int64_t PERIOD = 20'000'000;
// The pipeline has them the other way round.
const spinal::Mapping JOINTS{{"slider", "hinge"}, SPINAL_CONVERT};
const std::array<double, 2> LEANING{0, 0.1}, STILL{0, 0};

template <class T>
T take(spinal::Result<T> result) {
    if (!result) std::printf("%s\n", result.message()), std::exit(1);
    return *std::move(result);
}

bool says(const spinal::Status &status, spinal_status code, const char *words) {
    return !status && status.code() == code && std::strstr(status.message(), words);
}

void errors_carry_their_messages(const spinal::Pipeline &pipeline) {
    CHECK(says(spinal::Pipeline::load("no-such-folder"), SPINAL_IO_ERROR, "no-such-folder"));
    CHECK(says(spinal::inspect("no-such-folder"), SPINAL_IO_ERROR, "no-such-folder"));
    CHECK(says(pipeline.find_input("tail"), SPINAL_NOT_FOUND, "tail"));
    spinal::Instance instance = take(spinal::Instance::create(pipeline));
    CHECK(says(instance.step(), SPINAL_UNBOUND, "joint_pos"));
    CHECK(says(instance.write(0, LEANING), SPINAL_TENSOR_MISMATCH, "float64"));
    spinal::Guards guards = take(spinal::Guards::create(pipeline));
    CHECK(!guards.set_safe_values(0, {{1, 2}, {"slider"}}) && !guards.set_safe_values(0, {{}, {"slider"}}));

    spinal::Instance moved = std::move(instance);
    CHECK(instance.step().code() == SPINAL_INVALID_ARGUMENT);
    spinal::LoopOptions options;
    options.latency_ns = 2 * PERIOD;
    CHECK(!spinal::Loop::create(std::move(moved), options) && moved.get());

#ifdef __cpp_exceptions
    try {
        pipeline.find_output("tail").or_throw();
        CHECK(false);
    } catch (const spinal::Error &error) {
        CHECK(error.code() == SPINAL_NOT_FOUND && std::strstr(error.what(), "tail"));
    }
#endif
}

// Returns the force on a leaning pole's cart.
float an_instance_steps(const spinal::Pipeline &pipeline) {
    spinal::Instance instance = take(spinal::Instance::create(pipeline));
    const float speed[1] = {0};
    std::vector<float> force(1);
    CHECK(instance.bind_input(0, take(pipeline.find_input("joint_pos")), LEANING, JOINTS));
    CHECK(instance.bind_input(0, take(pipeline.find_input("joint_vel")), STILL, JOINTS));
    CHECK(instance.write(take(pipeline.find_input("velocity_command")), {speed, {1, 1}}));
    CHECK(instance.bind_output(0, 0, force));

    std::vector<char> snapshot(take(instance.snapshot_size()));
    CHECK(instance.save(snapshot.data(), snapshot.size()));
    CHECK(instance.wait(take(instance.submit())));
    // The cart must run under the pole.
    const float first = force[0];
    CHECK(first > 1);

    spinal::Guards guards = take(spinal::Guards::create(pipeline));
    CHECK(guards.set_limits(0, {}, {{0.5}, {"slider"}}, SPINAL_ACTION_CLAMP) && guards.set_safe_values(0, {{-1}}));
    CHECK(instance.set_guards(guards) && instance.step() && force[0] == 0.5f);
    CHECK(instance.trip() && instance.step().code() == SPINAL_FAULTED && force[0] == -1);
    CHECK(take(instance.fault()).cause == SPINAL_CAUSE_TRIPPED);
    CHECK(instance.restore(snapshot.data(), snapshot.size()));
    CHECK(instance.read(0, force).code() == SPINAL_NOT_READY);

    spinal::Profile profile = take(instance.profile(2));
    CHECK(take(profile.count_steps()) > 0 && !std::strcmp(take(profile.step(0)).node, "balance"));
    return first;
}

void a_loop_ticks(const spinal::Pipeline &pipeline, float expected) {
    spinal::LoopOptions options;
    options.flags = SPINAL_LOOP_MANUAL_CLOCK;
    spinal::Loop loop = take(spinal::Loop::create(take(spinal::Instance::create(pipeline)), options));
    spinal::Writer writer = take(spinal::Writer::create(loop, {0, 1, 2}));
    spinal::Reader reader = take(spinal::Reader::create(loop));
    const float speed[1] = {0};
    double forces[2] = {NAN, NAN};
    CHECK(says(loop.check_inputs(), SPINAL_UNBOUND, "joint_pos"));
    CHECK(writer.bind_named("joint_pos", LEANING, JOINTS) && writer.bind(1, STILL, JOINTS) && writer.bind(2, speed));
    CHECK(reader.bind(0, forces, JOINTS) && reader.read().code() == SPINAL_NOT_READY);
    CHECK(take(pipeline.find_driven(0, JOINTS)) == (std::vector<uint8_t>{1, 0}));

    CHECK(take(writer.commit()) == 1 && loop.advance(PERIOD) && reader.wait());
    CHECK(forces[0] == expected && std::isnan(forces[1]) && take(reader.reading()).sequence == 1);

    spinal_ticket ticket = take(loop.swap(take(spinal::Instance::create(pipeline))));
    CHECK(loop.acknowledged(ticket).code() == SPINAL_TIMEOUT && loop.advance(PERIOD));
    CHECK(take(loop.wait(ticket)) == 1);
    CHECK(take(loop.reclaim(ticket)).get() && take(loop.statistics()).ticks == 2);
    CHECK(take(std::move(loop).finish()).step() && !loop.get());
}

void both_record(const spinal::Pipeline &pipeline) {
    std::string folder = std::filesystem::temp_directory_path() / "spinal-XXXXXX";
    CHECK(mkdtemp(folder.data()));
    const std::string path = folder + "/run.mcap";
    const double volts[1] = {48};
    const float speed[1] = {0};
    spinal::Instance instance = take(spinal::Instance::create(pipeline));
    CHECK(instance.write(0, STILL, SPINAL_CONVERT) && instance.write(1, STILL, SPINAL_CONVERT));
    CHECK(instance.write(2, speed) && !instance.channel("battery", {"volts"}) && instance.record(path));
    spinal::Channel battery = take(instance.channel("battery", {"volts"}));
    CHECK(battery.write(volts) && battery.write(STILL).code() == SPINAL_TENSOR_MISMATCH);
    CHECK(instance.step() && instance.stop_recording() && battery.write(volts).code() == SPINAL_EXPIRED);

    spinal::LoopOptions options;
    options.flags = SPINAL_LOOP_MANUAL_CLOCK;
    spinal::Loop loop = take(spinal::Loop::create(std::move(instance), options));
    CHECK(loop.wait(take(loop.record(path))));
    battery = take(loop.channel("battery", {"volts"}));
    CHECK(battery.write(volts, 0) && loop.advance(3 * PERIOD) && take(loop.stop_recording()).written >= 3);
    CHECK(pipeline.verify(path.c_str()));
    CHECK(std::filesystem::remove_all(folder) == 3);  // The folder, this recording and the instance's.
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    spinal::Pipeline pipeline = take(spinal::Pipeline::load(argv[1]));
    CHECK(pipeline.verify() && take(pipeline.info()).frequency == 50);
    CHECK(take(pipeline.input(0)).element_count == 2);
    CHECK(!std::strcmp(take(pipeline.input_axis(0, 1)).names[0], "hinge"));
    CHECK(take(spinal::inspect(argv[1])).find(take(pipeline.info()).fingerprint) != std::string::npos);
    CHECK(take(spinal::doctor("no-such-library")).find("preemption") != std::string::npos);
    errors_carry_their_messages(pipeline);
    a_loop_ticks(pipeline, an_instance_steps(pipeline));
    both_record(pipeline);
    std::puts("ok");
}
