// Owners of rcl's C objects, and the log. A failure throws.
#pragma once

#include <rcl/rcl.h>
#include <rosidl_runtime_c/string_functions.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace spinal_ros {

// Throws with rcl's message, after `doing`.
void check(rcl_ret_t result, const std::string &doing);

// Escapes all but printable ASCII: names from a bundle or a topic must not command a terminal or forge a log line.
std::string plain(const std::string &text);

std::string join(const std::vector<std::string> &texts);

inline void assign(rosidl_runtime_c__String &target, const std::string &text) {
    if (!rosidl_runtime_c__String__assign(&target, text.c_str())) throw std::bad_alloc();
}

// Gives an empty sequence its elements, as in `fill(message->name, rosidl_runtime_c__String__Sequence__init, 3)`.
template <class Sequence>
void fill(Sequence &sequence, bool (*init)(Sequence *, size_t), size_t size) {
    if (!init(&sequence, size)) throw std::bad_alloc();
}

// One message, with its type's description.
template <class T>
struct Message {
    const rosidl_message_type_support_t *type;
    std::shared_ptr<T> data;

    T *operator->() const { return data.get(); }
};

#define SPINAL_ROS_MESSAGE(package, name)                                           \
    spinal_ros::Message<package##__msg__##name> {                                   \
        ROSIDL_GET_MSG_TYPE_SUPPORT(package, msg, name), {                          \
            package##__msg__##name##__create(), package##__msg__##name##__destroy   \
        }                                                                           \
    }

class Node {
public:
    Node(int argc, const char *const *argv);
    Node(const Node &) = delete;
    Node &operator=(const Node &) = delete;
    ~Node();

    const rcl_arguments_t *arguments() const { return &context_.global_arguments; }
    std::string name() const { return rcl_node_get_fully_qualified_name(&node_); }
    // A topic's full name, after remapping.
    std::string resolve(const std::string &topic) const;

    // Logs one line, made plain. Any thread may call it.
    void log(int severity, const std::string &line) const;

    // Has spin_once() pass each message of a topic to `handle`.
    template <class T, class Handler>
    void subscribe(const std::string &topic, const rmw_qos_profile_t &qos, Message<T> message, Handler handle) {
        add_subscription(topic, qos, message.type, message.data.get(), [=] { handle(*message.data); });
    }

    // Returns a function that publishes `message` as it then is.
    template <class T>
    std::function<void()> advertise(const std::string &topic, Message<T> message) {
        return [publisher = add_publisher(topic, message.type), message, topic] {
            if (rcl_ret_t result = rcl_publish(publisher, message.data.get(), nullptr)) check(result, topic);
        };
    }

    // Waits for messages, and handles all that have come, in the order of the subscriptions.
    void spin_once(int64_t timeout_ns);

private:
    struct Subscription {
        rcl_subscription_t handle;
        void *message;
        std::function<void()> on_message;
    };

    void add_subscription(const std::string &topic, const rmw_qos_profile_t &qos,
                          const rosidl_message_type_support_t *type, void *message, std::function<void()> on_message);
    const rcl_publisher_t *add_publisher(const std::string &topic, const rosidl_message_type_support_t *type);

    rcl_context_t context_ = rcl_get_zero_initialized_context();
    rcl_node_t node_ = rcl_get_zero_initialized_node();
    rcl_wait_set_t wait_set_ = rcl_get_zero_initialized_wait_set();
    std::vector<std::unique_ptr<Subscription>> subscriptions_;
    std::vector<std::unique_ptr<rcl_publisher_t>> publishers_;
};

}  // namespace spinal_ros
