// A node that runs any pipeline between topics. docs/ros2.md is its manual.
//
// The main thread receives, Spinal's thread ticks, and a third publishes, so that DDS never holds up a tick.

#include <rcutils/logging.h>
#include <rosgraph_msgs/msg/clock.h>
#include <semaphore.h>
#include <std_msgs/msg/string.h>

#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <future>

#include "health.hpp"

namespace spinal_ros {

namespace {

constexpr int64_t MILLISECOND = 1'000'000, SECOND = 1000 * MILLISECOND;

std::atomic<bool> is_stopping;

// Lets the loop's thread wake the publisher without a lock.
class Bell {
public:
    Bell() { sem_init(&semaphore_, 0, 0); }
    Bell(const Bell &) = delete;
    ~Bell() { sem_destroy(&semaphore_); }

    static void ring(void *bell, const spinal_reading *) { sem_post(&static_cast<Bell *>(bell)->semaphore_); }

    void wait(int64_t timeout_ns) {
        timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        int64_t nanoseconds = now.tv_nsec + timeout_ns;
        timespec until{now.tv_sec + nanoseconds / SECOND, nanoseconds % SECOND};
        sem_clockwait(&semaphore_, CLOCK_MONOTONIC, &until);
        while (sem_trywait(&semaphore_) == 0) continue;
    }

private:
    sem_t semaphore_;
};

// Sends Spinal's log lines to the node's log, while it lasts.
class LogBridge {
public:
    explicit LogBridge(Node &node) { spinal_set_log_callback(forward, &node, SPINAL_LOG_INFO); }
    LogBridge(const LogBridge &) = delete;
    ~LogBridge() { spinal_set_log_callback(nullptr, nullptr, SPINAL_LOG_INFO); }

private:
    static void forward(void *node, spinal_log_level level, const char *line) {
        int severity = level == SPINAL_LOG_ERROR     ? RCUTILS_LOG_SEVERITY_ERROR
                       : level == SPINAL_LOG_WARNING ? RCUTILS_LOG_SEVERITY_WARN
                                                     : RCUTILS_LOG_SEVERITY_INFO;
        static_cast<Node *>(node)->log(severity, line);
    }
};

spinal::Pipeline load(Parameters &parameters) {
    std::optional<std::string> path = parameters.text("pipeline");
    if (!path) throw std::runtime_error("name a policy: --ros-args -p pipeline:=FOLDER");
    spinal::LoadOptions options;
    if (parameters.flag("recipe")) options.flags |= SPINAL_LOAD_RECIPE;
    options.seed = static_cast<uint64_t>(parameters.number("seed", 0, 1e15).value_or(0));
    const std::vector<std::string> joints = parameters.texts("joint_names");
    std::vector<const char *> joint_names;
    for (const std::string &joint : joints) joint_names.push_back(joint.c_str());
    options.joint_names = joint_names.data();
    options.joint_name_count = joint_names.size();
    if (std::optional<double> device = parameters.number("cuda_device", 0, 1024)) {
        options.device = SPINAL_DEVICE_CUDA;
        options.device_index = static_cast<uint32_t>(*device);
    }
    return spinal::Pipeline::load(*path, options).or_throw();
}

int64_t period_of(const spinal::Pipeline &pipeline, Parameters &parameters) {
    double rate = parameters.number("rate", 1e-3, 1e6).value_or(pipeline.info().or_throw().frequency);
    if (rate == 0) throw std::runtime_error("the pipeline states no rate; set the parameter 'rate'");
    return std::llround(SECOND / rate);
}

class Controller {
public:
    Controller(Node &node, Parameters &parameters)
        : node_(node),
          pipeline_(load(parameters)),
          period_(period_of(pipeline_, parameters)),
          uses_sim_time_(parameters.flag("use_sim_time")),
          inputs_(plan_routes(node, pipeline_, parameters, Side::Inputs)),
          outputs_(plan_routes(node, pipeline_, parameters, Side::Outputs)),
          loop_(create_loop(parameters)),
          reader_(spinal::Reader::create(loop_).or_throw()),
          health_(node, loop_, topics_, inputs_, outputs_) {
        for (auto &[topic, routes] : by_topic(inputs_)) topics_.emplace_back(node, loop_, routes);
        for (auto &[topic, routes] : by_topic(outputs_)) publishers_.push_back(advertise_outputs(node, routes));
        for (Route &route : outputs_) reader_.bind(route.index, route.tensor(), {{}, SPINAL_CONVERT}).or_throw();

        node.subscribe("~/request", rmw_qos_profile_default, SPINAL_ROS_MESSAGE(std_msgs, String),
                       [this](const auto &message) { request(message.data.data); });
        if (uses_sim_time_) {
            node.subscribe("/clock", rmw_qos_profile_sensor_data, SPINAL_ROS_MESSAGE(rosgraph_msgs, Clock),
                           [this](const auto &message) { follow(message.clock.sec * SECOND + message.clock.nanosec); });
        }
    }

    void run() {
        loop_.start().or_throw();
        // If either thread fails, the other stops too.
        auto until_stopped = [this](void (Controller::*work)()) {
            try {
                while (!is_stopping) (this->*work)();
            } catch (...) {
                is_stopping = true;
                throw;
            }
        };
        auto publisher = std::async(std::launch::async, until_stopped, &Controller::publish);
        until_stopped(&Controller::receive);
        publisher.get();
    }

private:
    spinal::Guards create_guards(Parameters &parameters) {
        spinal::Guards guards = spinal::Guards::create(pipeline_).or_throw();
        std::optional<int64_t> max_age = parameters.nanoseconds("max_age");
        for (const Route &route : inputs_) {
            // People and planners send commands less often than sensors report.
            int64_t usual = std::max(5 * period_, (route.type == Type::Twist ? 500 : 100) * MILLISECOND);
            int64_t age = parameters.nanoseconds(route.prefix + "max_age").value_or(max_age.value_or(usual));
            if (age) guards.set_max_input_age(route.index, age, SPINAL_ACTION_LATCH).or_throw();
            if (parameters.flag(route.prefix + "allow_non_finite")) {
                guards.set_non_finite_input(route.index, SPINAL_ACTION_OFF).or_throw();
            }
        }
        for (const Route &route : outputs_) {
            auto values = [&](const char *name) { return spinal::Values{parameters.numbers(route.prefix + name)}; };
            spinal::Values lowest = values("lowest"), highest = values("highest"), rate = values("max_rate");
            if (!lowest.values.empty() || !highest.values.empty()) {
                guards.set_limits(route.index, lowest, highest, SPINAL_ACTION_CLAMP).or_throw();
            }
            if (!rate.values.empty()) guards.set_rate_limit(route.index, rate, SPINAL_ACTION_CLAMP).or_throw();
            if (std::optional<int64_t> blend = parameters.nanoseconds(route.prefix + "blend")) {
                guards.set_blend(route.index, *blend, values("blend_from")).or_throw();
            }
            if (spinal::Values safe = values("safe"); !safe.values.empty()) {
                guards.set_safe_values(route.index, safe).or_throw();
                has_safe_values_ = true;
            }
        }
        return guards;
    }

    spinal::Loop create_loop(Parameters &parameters) {
        spinal::Instance instance = spinal::Instance::create(pipeline_).or_throw();
        instance.set_guards(create_guards(parameters)).or_throw();
        if (std::optional<std::string> path = parameters.text("record")) instance.record(*path).or_throw();

        spinal::LoopOptions options;
        options.period_ns = period_;
        options.latency_ns = parameters.nanoseconds("latency").value_or(0);
        options.priority = static_cast<int32_t>(parameters.number("priority", 0, 99).value_or(0));
        std::vector<uint32_t> cpus;
        for (double cpu : parameters.numbers("cpus")) {
            if (!(cpu >= 0 && cpu <= UINT16_MAX)) throw std::runtime_error("parameter 'cpus' must list CPUs' numbers");
            cpus.push_back(static_cast<uint32_t>(cpu));
        }
        options.cpus = cpus.data();
        options.cpu_count = cpus.size();
        if (parameters.flag("lock_memory")) options.flags |= SPINAL_LOOP_LOCK_MEMORY;
        if (uses_sim_time_) options.flags |= SPINAL_LOOP_MANUAL_CLOCK;
        options.on_release = Bell::ring;
        options.user_data = &bell_;
        return spinal::Loop::create(std::move(instance), options).or_throw();
    }

    void receive() {
        node_.spin_once(50 * MILLISECOND);
        loop_.collect().or_throw();
    }

    void request(const std::string &word) {
        static const std::map<std::string, spinal_request> REQUESTS = {
            {"pause", SPINAL_REQUEST_PAUSE}, {"resume", SPINAL_REQUEST_RESUME}, {"reset", SPINAL_REQUEST_RESET},
            {"clear", SPINAL_REQUEST_CLEAR}, {"trip", SPINAL_REQUEST_TRIP}};
        auto found = REQUESTS.find(word);
        if (found == REQUESTS.end()) {
            node_.log(RCUTILS_LOG_SEVERITY_WARN, "'" + word + "' is not pause, resume, reset, clear or trip");
        } else if (auto ticket = loop_.request(found->second); !ticket) {
            node_.log(RCUTILS_LOG_SEVERITY_ERROR, "the request to " + word + " was refused: " + ticket.message());
        }
    }

    // Moves the loop on with a simulator's clock. A jump, back or far ahead, counts as no time.
    void follow(int64_t time_ns) {
        int64_t step = sim_time_ ? time_ns - *sim_time_ : 0;
        if (step < 0 || step > std::max(SECOND, period_)) step = 0;
        sim_time_ = time_ns;
        sim_offset_ = time_ns - (loop_.now().or_throw() + step);
        loop_.advance(step).or_throw();
        loop_.advance(0).or_throw();
    }

    // A time on the loop's clock, as ROS time.
    Stamp stamp(int64_t time_ns) const {
        std::chrono::nanoseconds wall = std::chrono::system_clock::now().time_since_epoch();
        time_ns += uses_sim_time_ ? sim_offset_.load() : wall.count() - loop_.now().or_throw();
        time_ns = std::max<int64_t>(time_ns, 0);
        return {static_cast<int32_t>(time_ns / SECOND), static_cast<uint32_t>(time_ns % SECOND)};
    }

    // Without safe values a fault is silence, which a drive's own watchdog can see.
    void publish() {
        // A loop that hangs rings no bell, and shows as stale here.
        bell_.wait(std::min(2 * period_, 100 * MILLISECOND));
        spinal::Status status = reader_.read();
        spinal::Reading reading = reader_.reading().or_throw();
        Stamp now = stamp(loop_.now().or_throw());
        if (status && reading.sequence != published_) {
            published_ = reading.sequence;
            Stamp latch = stamp(reading.latch_time_ns);
            for (const auto &publish_topic : publishers_) publish_topic(latch);
        } else if (has_safe_values_ && reading.sequence > 0 &&
                   (status.code() == SPINAL_FAULTED || status.code() == SPINAL_STALE)) {
            for (const auto &publish_topic : publishers_) publish_topic(now);
        }
        health_.update(reader_, status, now);
    }

    Node &node_;
    spinal::Pipeline pipeline_;
    const int64_t period_;
    const bool uses_sim_time_;
    bool has_safe_values_ = false;
    std::vector<Route> inputs_, outputs_;
    Bell bell_;
    spinal::Loop loop_;
    spinal::Reader reader_;
    std::list<InputTopic> topics_;
    std::vector<std::function<void(const Stamp &)>> publishers_;
    Health health_;
    uint64_t published_ = 0;
    std::optional<int64_t> sim_time_;
    std::atomic<int64_t> sim_offset_{0};
};

void run_node(Node &node) {
    LogBridge bridge(node);
    Parameters parameters(node);
    Controller controller(node, parameters);
    for (const std::string &name : parameters.unread()) {
        // A misspelt limit must not pass. Any other name may be meant for another node that shares the file.
        std::string message = "parameter '" + name + "' means nothing to this node";
        if (name.rfind("inputs.", 0) == 0 || name.rfind("outputs.", 0) == 0) throw std::runtime_error(message);
        node.log(RCUTILS_LOG_SEVERITY_WARN, message);
    }
    controller.run();
}

}  // namespace

}  // namespace spinal_ros

int main(int argc, char **argv) try {
    for (int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { spinal_ros::is_stopping = true; });
    spinal_ros::Node node(argc, argv);
    try {
        spinal_ros::run_node(node);
        return 0;
    } catch (const std::exception &error) {
        node.log(RCUTILS_LOG_SEVERITY_FATAL, error.what());
        return 1;
    }
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", spinal_ros::plain(error.what()).c_str());
    return 1;
}
