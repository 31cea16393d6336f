#include "ros.hpp"

#include <rcl/error_handling.h>
#include <rcl/logging.h>
#include <rcl/logging_rosout.h>
#include <rcutils/logging.h>

#include <cstdio>
#include <mutex>

namespace spinal_ros {

namespace {

// rcl's own handler is not safe on two threads at once.
void write_log(const rcutils_log_location_t *location, int severity, const char *name, rcutils_time_point_value_t time,
               const char *format, va_list *arguments) {
    static std::recursive_mutex mutex;
    std::lock_guard lock(mutex);
    rcl_logging_multiple_output_handler(location, severity, name, time, format, arguments);
}

// There is nobody left to tell of a failure while closing.
void ignore(rcl_ret_t) { rcl_reset_error(); }

}  // namespace

void check(rcl_ret_t result, const std::string &doing) {
    if (result == RCL_RET_OK) return;
    std::string cause = rcl_error_is_set() ? rcl_get_error_state()->message : "rcl failed";
    rcl_reset_error();
    throw std::runtime_error(doing + ": " + cause);
}

std::string plain(const std::string &text) {
    std::string result;
    for (unsigned char byte : text) {
        char escaped[5];
        std::snprintf(escaped, sizeof escaped, byte >= ' ' && byte <= '~' ? "%c" : "\\x%02x", byte);
        result += escaped;
    }
    return result;
}

std::string join(const std::vector<std::string> &texts) {
    std::string result;
    for (const std::string &text : texts) result += (result.empty() ? "" : ", ") + text;
    return result;
}

Node::Node(int argc, const char *const *argv) {
    rcl_allocator_t allocator = rcl_get_default_allocator();
    rcl_init_options_t init_options = rcl_get_zero_initialized_init_options();
    check(rcl_init_options_init(&init_options, allocator), "starting ROS");
    check(rcl_init(argc, argv, &init_options, &context_), "starting ROS");
    ignore(rcl_init_options_fini(&init_options));
    check(rcl_logging_configure_with_output_handler(arguments(), &allocator, write_log), "opening the log");

    rcl_node_options_t options = rcl_node_get_default_options();
    check(rcl_node_init(&node_, "spinal", "", &context_, &options), "creating the node");
    if (rcl_logging_rosout_enabled()) check(rcl_logging_rosout_init_publisher_for_node(&node_), "/rosout");
}

Node::~Node() {
    ignore(rcl_wait_set_fini(&wait_set_));
    for (auto &subscription : subscriptions_) ignore(rcl_subscription_fini(&subscription->handle, &node_));
    for (auto &publisher : publishers_) ignore(rcl_publisher_fini(publisher.get(), &node_));
    if (rcl_logging_rosout_enabled()) ignore(rcl_logging_rosout_fini_publisher_for_node(&node_));
    ignore(rcl_node_fini(&node_));
    ignore(rcl_logging_fini());
    ignore(rcl_shutdown(&context_));
    ignore(rcl_context_fini(&context_));
}

std::string Node::resolve(const std::string &topic) const {
    rcl_allocator_t allocator = rcl_get_default_allocator();
    char *name = nullptr;
    check(rcl_node_resolve_name(&node_, topic.c_str(), allocator, false, false, &name), "topic '" + topic + "'");
    std::string result = name;
    allocator.deallocate(name, allocator.state);
    return result;
}

void Node::log(int severity, const std::string &line) const {
    static const rcutils_log_location_t NOWHERE = {"", "", 0};
    rcutils_log(&NOWHERE, severity, rcl_node_get_logger_name(&node_), "%s", plain(line).c_str());
}

void Node::add_subscription(const std::string &topic, const rmw_qos_profile_t &qos,
                            const rosidl_message_type_support_t *type, void *message,
                            std::function<void()> on_message) {
    auto subscription = std::make_unique<Subscription>(
        Subscription{rcl_get_zero_initialized_subscription(), message, std::move(on_message)});
    rcl_subscription_options_t options = rcl_subscription_get_default_options();
    options.qos = qos;
    check(rcl_subscription_init(&subscription->handle, &node_, type, topic.c_str(), &options), "topic " + topic);
    subscriptions_.push_back(std::move(subscription));
}

const rcl_publisher_t *Node::add_publisher(const std::string &topic, const rosidl_message_type_support_t *type) {
    auto publisher = std::make_unique<rcl_publisher_t>(rcl_get_zero_initialized_publisher());
    rcl_publisher_options_t options = rcl_publisher_get_default_options();
    check(rcl_publisher_init(publisher.get(), &node_, type, topic.c_str(), &options), "topic " + topic);
    return publishers_.emplace_back(std::move(publisher)).get();
}

void Node::spin_once(int64_t timeout_ns) {
    if (!rcl_wait_set_is_valid(&wait_set_)) {
        check(rcl_wait_set_init(&wait_set_, subscriptions_.size(), 0, 0, 0, 0, 0, &context_,
                                rcl_get_default_allocator()),
              "waiting");
    }
    check(rcl_wait_set_clear(&wait_set_), "waiting");
    for (auto &subscription : subscriptions_) {
        check(rcl_wait_set_add_subscription(&wait_set_, &subscription->handle, nullptr), "waiting");
    }
    rcl_ret_t result = rcl_wait(&wait_set_, timeout_ns);
    if (result == RCL_RET_TIMEOUT) return;
    check(result, "waiting");

    // A topic that floods must not starve the others.
    constexpr int MOST_AT_ONCE = 16;
    for (auto &subscription : subscriptions_) {
        for (int taken = 0; taken < MOST_AT_ONCE; taken++) {
            result = rcl_take(&subscription->handle, subscription->message, nullptr, nullptr);
            if (result == RCL_RET_SUBSCRIPTION_TAKE_FAILED) break;
            check(result, "receiving");
            subscription->on_message();
        }
    }
}

}  // namespace spinal_ros
