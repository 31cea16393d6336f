// The shell that ros2_control loads. Only this file knows of ROS.

#include <algorithm>
#include <chrono>
#include <controller_interface/controller_interface.hpp>
#include <diagnostic_msgs/msg/diagnostic_array.hpp>
#include <geometry_msgs/msg/twist.hpp>
#include <geometry_msgs/msg/twist_stamped.hpp>
#include <pluginlib/class_list_macros.hpp>
#include <std_msgs/msg/string.hpp>

#include "controller.hpp"

namespace spinal_controller {

namespace {

using controller_interface::CallbackReturn;
using controller_interface::InterfaceConfiguration;
using diagnostic_msgs::msg::DiagnosticArray;
using rclcpp_lifecycle::State;
using std_msgs::msg::String;

// Later releases of Jazzy deprecate the only getter that earlier ones have.
template <class Loan>
auto value_of(const Loan &loan, int) -> decltype(loan.get_optional()) {
    return loan.get_optional();
}
template <class Loan>
std::optional<double> value_of(const Loan &loan, long) {
    double value;
    return loan.get_value(value) ? std::optional(value) : std::nullopt;
}

InterfaceConfiguration configuration_of(const std::vector<Interface> &interfaces) {
    InterfaceConfiguration configuration{controller_interface::interface_configuration_type::INDIVIDUAL, {}};
    for (const Interface &interface : interfaces) configuration.names.push_back(interface.name);
    return configuration;
}

template <class Loans>
bool are_as_asked(const Loans &loans, const std::vector<Interface> &interfaces) {
    return std::equal(loans.begin(), loans.end(), interfaces.begin(), interfaces.end(),
                      [](auto &loan, auto &interface) { return loan.get_name() == interface.name; });
}

// A new controller trips its loop once to learn the safe values. That is no error, and its real ones are thrown.
thread_local bool is_configuring = false;

void log_line(void *, spinal_log_level level, const char *line) {
    if (level != SPINAL_LOG_ERROR) {
        RCLCPP_WARN(rclcpp::get_logger("spinal"), "%s", line);
    } else if (!is_configuring) {
        RCLCPP_ERROR(rclcpp::get_logger("spinal"), "%s", line);
    }
}

Twist twist_of(const geometry_msgs::msg::Twist &it) {
    return {it.linear.x, it.linear.y, it.linear.z, it.angular.x, it.angular.y, it.angular.z};
}

}  // namespace

class SpinalController : public controller_interface::ControllerInterface {
public:
    CallbackReturn on_init() override {
        return attempt([&] { read_parameters(); });
    }

    CallbackReturn on_configure(const State &) override {
        forget();
        is_configuring = true;
        const CallbackReturn result = attempt([&] {
            read_parameters();
            spinal_set_log_callback(log_line, nullptr, SPINAL_LOG_WARNING);
            controller_ = std::make_shared<Controller>(settings_);
            listen();
            report();
        });
        is_configuring = false;
        return result;
    }

    InterfaceConfiguration state_interface_configuration() const override {
        return configuration_of(controller_ ? controller_->states() : std::vector<Interface>());
    }
    InterfaceConfiguration command_interface_configuration() const override {
        return configuration_of(controller_ ? controller_->commands() : std::vector<Interface>());
    }

    CallbackReturn on_activate(const State &) override {
        if (!are_as_asked(state_interfaces_, controller_->states()) ||
            !are_as_asked(command_interfaces_, controller_->commands())) {
            RCLCPP_ERROR(get_node()->get_logger(), "the interfaces are not those asked for, in that order");
            return CallbackReturn::FAILURE;
        }
        for (const Interface &state : controller_->states()) *state.value = UNKNOWN;
        receive();
        controller_->activate();
        // The hardware may be written before the first update, and holds the last controller's commands.
        send();
        return CallbackReturn::SUCCESS;
    }

    // A fault is no error to the manager, which would deactivate the controller and so end the damping.
    controller_interface::return_type update(const rclcpp::Time &, const rclcpp::Duration &period) override {
        if (settings_.use_sim_time) {
            const int64_t step_ns = period.nanoseconds();
            // A simulator's clock may jump.
            if (step_ns > 0 && step_ns <= 1'000'000'000) static_cast<void>(controller_->loop().advance(step_ns));
        }
        controller_->update(receive());
        send();
        return controller_interface::return_type::OK;
    }

    CallbackReturn on_deactivate(const State &) override {
        if (!controller_) return CallbackReturn::SUCCESS;
        controller_->deactivate();
        // No update follows that could make up for an interface that is locked.
        for (int tries = 0; tries < 1000; tries++) {
            if (send()) return CallbackReturn::SUCCESS;
        }
        RCLCPP_ERROR(get_node()->get_logger(), "a command interface is locked and keeps its value; stop the hardware");
        return CallbackReturn::ERROR;
    }

    CallbackReturn on_cleanup(const State &) override { return forget(); }
    CallbackReturn on_shutdown(const State &state) override { return on_deactivate(state), forget(); }
    CallbackReturn on_error(const State &state) override { return on_deactivate(state), forget(); }

private:
    template <class Step>
    CallbackReturn attempt(Step step) {
        try {
            step();
            return CallbackReturn::SUCCESS;
        } catch (const std::exception &error) {
            RCLCPP_ERROR(get_node()->get_logger(), "%s", error.what());
            forget();
            return CallbackReturn::FAILURE;
        }
    }

    CallbackReturn forget() {
        callbacks_.clear();
        controller_.reset();
        return CallbackReturn::SUCCESS;
    }

    template <class T>
    void read(const std::string &name, T &value) {
        value = auto_declare<T>(name, value);
    }

    void read_parameters() {
        read("pipeline", settings_.pipeline);
        read("guards", settings_.guards);
        read("recipe", settings_.recipe);
        read("joints", settings_.joints);
        read("command_interfaces", settings_.command_interfaces);
        for (size_t quantity = 0; quantity < QUANTITIES; quantity++) {
            read("interface_names." + QUANTITY_NAMES[quantity], settings_.interface_names[quantity]);
        }
        read("max_effort", settings_.max_effort);
        read("imu", settings_.imu);
        const std::string prefix = "body_imus.";
        for (const auto &[name, value] : get_node()->get_node_parameters_interface()->get_parameter_overrides()) {
            if (name.rfind(prefix, 0) == 0) read(name, settings_.body_imus[name.substr(prefix.size())]);
        }
        read("command_topic", command_topic_);
        read("command_is_stamped", command_is_stamped_);
        read("command_timeout", settings_.command_timeout);
        read("rate", settings_.rate);
        read("latency", settings_.latency);
        read("max_age", settings_.max_age);
        read("blend", settings_.blend);
        read("priority", settings_.priority);
        read("cpus", settings_.cpus);
        read("record", settings_.record);
        read("black_box", settings_.black_box);
        read("max_file_mib", settings_.max_file_mib);
        read("max_total_mib", settings_.max_total_mib);
        read("use_sim_time", settings_.use_sim_time);
    }

    // Callbacks share the node's default group, so they run one at a time. Each keeps the controller alive, since a
    // clean-up may come on another thread.
    template <class Message, class Action>
    void subscribe(const std::string &topic, const rclcpp::QoS &qos, Action action) {
        auto callback = [action, controller = controller_, logger = get_node()->get_logger()](const Message &message) {
            try {
                action(*controller, message);
            } catch (const std::exception &error) {
                RCLCPP_WARN(logger, "%s", error.what());
            }
        };
        callbacks_.push_back(get_node()->create_subscription<Message>(topic, qos, callback));
    }

    void listen() {
        const rclcpp::QoS latest = rclcpp::QoS(1).best_effort(), all(16);
        if (command_is_stamped_) {
            subscribe<geometry_msgs::msg::TwistStamped>(
                command_topic_, latest, [](Controller &it, auto &message) { it.command(twist_of(message.twist)); });
        } else {
            subscribe<geometry_msgs::msg::Twist>(
                command_topic_, latest, [](Controller &it, auto &message) { it.command(twist_of(message)); });
        }
        subscribe<String>("~/mode", all, [](Controller &it, auto &message) { it.request_mode(message.data); });
        subscribe<String>("~/request", all, [](Controller &it, auto &message) { it.request(message.data); });
    }

    void report() {
        using Clock = std::chrono::steady_clock;
        // These are no lifecycle publishers, so they speak while the controller is inactive too.
        rclcpp_lifecycle::LifecycleNode &node = *get_node();
        auto modes = rclcpp::create_publisher<String>(node, "~/present_mode", rclcpp::QoS(1).transient_local());
        auto reports = rclcpp::create_publisher<DiagnosticArray>(node, "/diagnostics", rclcpp::QoS(16));
        auto look = [modes, reports, controller = controller_, clock = node.get_clock(), logger = node.get_logger(),
                     name = std::string(node.get_name()), last = Health{}, due = Clock::time_point()]() mutable {
            const Health health = controller->health();
            if (health.mode != last.mode) modes->publish(String().set__data(health.mode));
            if (health.mode == last.mode && health.message == last.message && Clock::now() < due) return;
            if (health.level == Health::ERROR && last.level != Health::ERROR) {
                RCLCPP_ERROR(logger, "%s", health.message.c_str());
            }
            last = health;
            due = Clock::now() + std::chrono::seconds(1);
            DiagnosticArray array;
            array.header.stamp = clock->now();
            auto &status = array.status.emplace_back();
            status.set__level(health.level).set__name(name).set__message(health.message);
            if (!health.mode.empty()) status.values.emplace_back().set__key("mode").set__value(health.mode);
            reports->publish(array);
        };
        callbacks_.push_back(node.create_wall_timer(std::chrono::milliseconds(20), std::function<void()>(look)));
    }

    // An interface that another thread has locked keeps its last value.
    bool receive() {
        bool is_fresh = true;
        for (size_t i = 0; i < state_interfaces_.size(); i++) {
            const std::optional<double> value = value_of(state_interfaces_[i], 0);
            if (value) *controller_->states()[i].value = *value;
            is_fresh = is_fresh && value;
        }
        return is_fresh;
    }

    bool send() {
        bool is_sent = true;
        const std::vector<Interface> &commands = controller_->commands();
        for (size_t i = 0; i < std::min(commands.size(), command_interfaces_.size()); i++) {
            is_sent = command_interfaces_[i].set_value(*commands[i].value) && is_sent;
        }
        return is_sent;
    }

    Settings settings_;
    std::string command_topic_ = "cmd_vel";
    bool command_is_stamped_ = false;
    std::shared_ptr<Controller> controller_;
    std::vector<std::shared_ptr<void>> callbacks_;
};

}  // namespace spinal_controller

PLUGINLIB_EXPORT_CLASS(spinal_controller::SpinalController, controller_interface::ControllerInterface)
