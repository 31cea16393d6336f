// The parameters given on the command line or in a file. They are read once, at the start.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "ros.hpp"

namespace spinal_ros {

constexpr int64_t MILLISECOND = 1'000'000, SECOND = 1000 * MILLISECOND;

// Each getter throws if the value is of another type.
class Parameters {
public:
    explicit Parameters(const Node &node);

    bool has(const std::string &name) const { return values_.count(name); }
    bool flag(const std::string &name);
    std::optional<double> number(const std::string &name, double lowest, double highest);
    // A time, which the parameter gives in seconds.
    std::optional<int64_t> nanoseconds(const std::string &name);
    std::optional<std::string> text(const std::string &name);
    // One value counts as a list of one. A missing parameter gives none.
    std::vector<double> numbers(const std::string &name);
    std::vector<std::string> texts(const std::string &name);

    // The parameters that no getter has asked for.
    std::vector<std::string> unread() const { return {unread_.begin(), unread_.end()}; }

    using Value = std::variant<std::monostate, bool, std::vector<double>, std::vector<std::string>>;

private:
    template <class T>
    const T *find(const std::string &name, const std::string &expected);

    std::map<std::string, Value> values_;
    std::set<std::string> unread_;
};

}  // namespace spinal_ros
