#include "parameters.hpp"

#include <rcl_yaml_param_parser/parser.h>

#include <cmath>
#include <regex>
#include <sstream>

namespace spinal_ros {

namespace {

// In a parameter file's node name, "/*" stands for one part and "/**" for any number.
bool is_addressed(std::string pattern, const std::string &node) {
    if (pattern.rfind('/', 0) != 0) pattern.insert(0, "/");
    pattern = std::regex_replace(pattern, std::regex(R"(/\*\*)"), "(/\\w+)*");
    pattern = std::regex_replace(pattern, std::regex(R"(/\*)"), "/\\w+");
    return std::regex_match(node, std::regex(pattern));
}

Parameters::Value convert(const rcl_variant_t &value) {
    using Numbers = std::vector<double>;
    using Texts = std::vector<std::string>;
    if (value.bool_value) return *value.bool_value;
    if (value.integer_value) return Numbers{static_cast<double>(*value.integer_value)};
    if (value.double_value) return Numbers{*value.double_value};
    if (value.string_value) return Texts{value.string_value};
    if (auto *list = value.integer_array_value) return Numbers(list->values, list->values + list->size);
    if (auto *list = value.double_array_value) return Numbers(list->values, list->values + list->size);
    if (auto *list = value.string_array_value) return Texts(list->data, list->data + list->size);
    return {};
}

[[noreturn]] void refuse(const std::string &name, const std::string &expected) {
    throw std::runtime_error("parameter '" + name + "' must be " + expected);
}

}  // namespace

Parameters::Parameters(const Node &node) {
    rcl_params_t *given = nullptr;
    check(rcl_arguments_get_param_overrides(node.arguments(), &given), "reading the parameters");
    std::unique_ptr<rcl_params_t, void (*)(rcl_params_t *)> owner(given, rcl_yaml_node_struct_fini);
    for (size_t section = 0; given && section < given->num_nodes; section++) {
        if (!is_addressed(given->node_names[section], node.name())) continue;
        const rcl_node_params_t &parameters = given->params[section];
        for (size_t i = 0; i < parameters.num_params; i++) {
            values_[parameters.parameter_names[i]] = convert(parameters.parameter_values[i]);
            unread_.insert(parameters.parameter_names[i]);
        }
    }
}

template <class T>
const T *Parameters::find(const std::string &name, const std::string &expected) {
    auto found = values_.find(name);
    if (found == values_.end()) return nullptr;
    unread_.erase(name);
    if (!std::holds_alternative<T>(found->second)) refuse(name, expected);
    return &std::get<T>(found->second);
}

bool Parameters::flag(const std::string &name) {
    const bool *value = find<bool>(name, "true or false");
    return value && *value;
}

std::optional<double> Parameters::number(const std::string &name, double lowest, double highest) {
    std::ostringstream expected;
    expected << "a number from " << lowest << " to " << highest;
    const auto *values = find<std::vector<double>>(name, expected.str());
    if (!values) return std::nullopt;
    if (values->size() != 1 || !(values->front() >= lowest && values->front() <= highest)) refuse(name, expected.str());
    return values->front();
}

std::optional<int64_t> Parameters::nanoseconds(const std::string &name) {
    std::optional<double> seconds = number(name, 0, 1e6);
    if (!seconds) return std::nullopt;
    return std::llround(*seconds * 1e9);
}

std::optional<std::string> Parameters::text(const std::string &name) {
    std::vector<std::string> values = texts(name);
    if (values.empty()) return std::nullopt;
    if (values.size() > 1) refuse(name, "one string");
    return values.front();
}

std::vector<double> Parameters::numbers(const std::string &name) {
    const auto *values = find<std::vector<double>>(name, "a number, or a list of them");
    return values ? *values : std::vector<double>();
}

std::vector<std::string> Parameters::texts(const std::string &name) {
    const auto *values = find<std::vector<std::string>>(name, "text; put a name such as 'y' in quotes");
    return values ? *values : std::vector<std::string>();
}

}  // namespace spinal_ros
