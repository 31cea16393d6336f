// A node that runs any pipeline or robot between topics. docs/ros2.md is its manual.
//
// The main thread receives, Spinal's thread ticks, and a third publishes, so that DDS never holds up a tick.

#include <rcutils/logging.h>
#include <rosgraph_msgs/msg/clock.h>
#include <semaphore.h>
#include <std_msgs/msg/string.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <future>

#include "guards.hpp"
#include "health.hpp"

namespace spinal_ros {

namespace {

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
    const auto policy = parameters.text("pipeline"), robot = parameters.text("robot");
    if (policy && robot) throw std::runtime_error("the parameters 'pipeline' and 'robot' are both set; remove one");
    if (!policy && !robot) {
        throw std::runtime_error("name a policy or a robot: --ros-args -p pipeline:=FOLDER, or -p robot:=FILE");
    }
    spinal::LoadOptions options;
    const std::optional<std::string> guards = parameters.text("guards");
    if (guards) options.guards = guards->c_str();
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
    spinal::Pipeline pipeline = spinal::Pipeline::load(robot ? *robot : *policy, options).or_throw();
    if (robot && pipeline.info().or_throw().mode_count == 0) {
        throw std::runtime_error("'" + *robot + "' is not a robot's file; give it as the parameter 'pipeline'");
    }
    return pipeline;
}

int64_t period_of(const spinal_pipeline_info &info, Parameters &parameters) {
    double rate = parameters.number("rate", 1e-3, 1e6).value_or(info.frequency);
    if (rate == 0) throw std::runtime_error("the pipeline states no rate; set the parameter 'rate'");
    return std::llround(SECOND / rate);
}

class Controller {
public:
    Controller(Node &node, Parameters &parameters)
        : node_(node),
          main_(stages_.emplace_back(load(parameters))),
          info_(main_.pipeline.info().or_throw()),
          period_(period_of(info_, parameters)),
          uses_sim_time_(parameters.flag("use_sim_time")),
          health_(node, stages_, outputs_) {
        plan_routes(node, main_.pipeline, parameters, Side::Inputs, 0, inputs_);
        plan_routes(node, main_.pipeline, parameters, Side::Outputs, 0, outputs_);
        main_.loop = create_loop(parameters);
        connect(main_, 0);
        add_feeds(parameters);

        for (Route &route : outputs_) main_.reader.bind(route.index, route.tensor(), {{}, SPINAL_CONVERT}).or_throw();
        for (auto &[topic, routes] : by_topic(outputs_, 0)) {
            auto is_safe = [](const Route *route) { return route->port.flags & SPINAL_PORT_HAS_SAFE_VALUES; };
            has_safe_values_ |= std::any_of(routes.begin(), routes.end(), is_safe);
            bool is_all_safe = std::all_of(routes.begin(), routes.end(), is_safe);
            publishers_.push_back({advertise_outputs(node, routes), is_all_safe});
        }

        node.subscribe("~/request", rmw_qos_profile_default, SPINAL_ROS_MESSAGE(std_msgs, String),
                       [this](const auto &message) { request(message.data.data); });
        if (is_robot()) {
            node.subscribe("~/mode", rmw_qos_profile_default, SPINAL_ROS_MESSAGE(std_msgs, String),
                           [this](const auto &message) { request_mode(message.data.data); });
        }
        if (uses_sim_time_) {
            node.subscribe("/clock", rmw_qos_profile_sensor_data, SPINAL_ROS_MESSAGE(rosgraph_msgs, Clock),
                           [this](const auto &message) { follow(message.clock.sec * SECOND + message.clock.nanosec); });
        }
    }

    void run() {
        main_.loop.start().or_throw();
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
    struct Publisher {
        std::function<void(const Stamp &)> publish;
        // Whether every output in its message has safe values.
        bool is_all_safe;
    };

    bool is_robot() const { return info_.mode_count > 0; }

    spinal::Loop create_loop(Parameters &parameters) {
        spinal::Guards guards = spinal::Guards::create(main_.pipeline).or_throw();
        guard_inputs(guards, parameters, inputs_, 0, period_);
        guard_outputs(node_, guards, parameters, outputs_, is_robot() || parameters.has("guards"));
        spinal::Instance instance = spinal::Instance::create(main_.pipeline).or_throw();
        instance.set_guards(guards).or_throw();
        if (std::optional<std::string> path = parameters.text("record")) {
            auto bytes = [&](const char *name) {
                return static_cast<uint64_t>(parameters.number(name, 0, 1e9).value_or(0) * (1 << 20));
            };
            spinal::RecordOptions recording;
            recording.black_box_ns = parameters.nanoseconds("black_box").value_or(0);
            recording.max_file_bytes = bytes("max_file_mib");
            recording.max_total_bytes = bytes("max_total_mib");
            instance.record(*path, recording).or_throw();
        }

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

    void connect(Stage &stage, size_t loop) {
        stage.reader = spinal::Reader::create(stage.loop).or_throw();
        for (auto &[topic, routes] : by_topic(inputs_, loop)) {
            stage.topics.emplace_back(node_, stage.loop, routes, stage.topics);
        }
    }

    void add_feeds(Parameters &parameters) {
        for (size_t loop = 1;; loop++) {
            auto found = main_.loop.feed(loop - 1);
            if (found.code() == SPINAL_NOT_FOUND) return;
            auto [handle, pipeline] = std::move(found).or_throw();
            Stage &feed = stages_.emplace_back(std::move(pipeline));
            feed.loop = std::move(handle);
            plan_routes(node_, feed.pipeline, parameters, Side::Inputs, loop, inputs_);
            spinal::Guards guards = spinal::Guards::create(feed.pipeline).or_throw();
            guard_inputs(guards, parameters, inputs_, loop, period_);
            feed.loop.set_guards(guards).or_throw();
            connect(feed, loop);
        }
    }

    void receive() {
        node_.spin_once(50 * MILLISECOND);
        main_.loop.collect().or_throw();
    }

    void request(const std::string &word) {
        static const std::map<std::string, spinal_request> REQUESTS = {
            {"pause", SPINAL_REQUEST_PAUSE}, {"resume", SPINAL_REQUEST_RESUME}, {"reset", SPINAL_REQUEST_RESET},
            {"clear", SPINAL_REQUEST_CLEAR}, {"trip", SPINAL_REQUEST_TRIP}};
        auto found = REQUESTS.find(word);
        if (found == REQUESTS.end()) {
            node_.log(RCUTILS_LOG_SEVERITY_WARN, "'" + word + "' is not pause, resume, reset, clear or trip");
        } else if (auto ticket = main_.loop.request(found->second); !ticket) {
            node_.log(RCUTILS_LOG_SEVERITY_ERROR, "the request to " + word + " was refused: " + ticket.message());
        }
    }

    // The loop itself logs the refusals that only it can make.
    void request_mode(const std::string &mode) {
        auto ticket = main_.loop.request_mode(mode.c_str());
        if (ticket.code() == SPINAL_NOT_FOUND) {
            std::string modes = join({info_.modes, info_.modes + info_.mode_count});
            node_.log(RCUTILS_LOG_SEVERITY_WARN, "there is no mode '" + mode + "'; ask for one of " + modes);
        } else if (!ticket) {
            node_.log(RCUTILS_LOG_SEVERITY_ERROR, "the request for mode '" + mode + "' was refused: " + ticket.name());
        }
    }

    // Moves the loop on with a simulator's clock. A jump, back or far ahead, counts as no time.
    void follow(int64_t time_ns) {
        int64_t step = sim_time_ ? time_ns - *sim_time_ : 0;
        if (step < 0 || step > std::max(SECOND, period_)) step = 0;
        sim_time_ = time_ns;
        sim_offset_ = time_ns - (main_.loop.now().or_throw() + step);
        main_.loop.advance(step).or_throw();
        main_.loop.advance(0).or_throw();
    }

    // A time on the loop's clock, as ROS time.
    Stamp stamp(int64_t time_ns) const {
        std::chrono::nanoseconds wall = std::chrono::system_clock::now().time_since_epoch();
        time_ns += uses_sim_time_ ? sim_offset_.load() : wall.count() - main_.loop.now().or_throw();
        time_ns = std::max<int64_t>(time_ns, 0);
        return {static_cast<int32_t>(time_ns / SECOND), static_cast<uint32_t>(time_ns % SECOND)};
    }

    // Without safe values a fault is silence, which a drive's own watchdog can see.
    void publish() {
        // A loop that hangs rings no bell, and shows as stale here.
        bell_.wait(std::min(2 * period_, 100 * MILLISECOND));
        spinal::Status status = main_.reader.read();
        spinal::Reading reading = main_.reader.reading().or_throw();
        Stamp now = stamp(main_.loop.now().or_throw());
        if (status && reading.sequence != published_) {
            published_ = reading.sequence;
            Stamp latch = stamp(reading.latch_time_ns);
            for (const Publisher &each : publishers_) each.publish(latch);
        } else if (has_safe_values_ && (status.code() == SPINAL_FAULTED || status.code() == SPINAL_STALE)) {
            for (const Publisher &each : publishers_) {
                // A robot that faults before its first good tick has no targets, but must still be damped.
                if (reading.sequence > 0 || (is_robot() && each.is_all_safe)) each.publish(now);
            }
        }
        health_.update(status, now);
    }

    Node &node_;
    // These outlast the loops, which use them.
    Bell bell_;
    Routes inputs_, outputs_;
    std::list<Stage> stages_;
    Stage &main_;
    const spinal::PipelineInfo info_;
    const int64_t period_;
    const bool uses_sim_time_;
    bool has_safe_values_ = false;
    std::vector<Publisher> publishers_;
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
