// Stands in for the plugin's shell and the controller manager. Arguments are settings, each line of the input is an
// order, and each gets a line of JSON in answer.

#include <cmath>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "controller.hpp"

extern "C" long count_allocator_calls();

using namespace spinal_controller;

namespace {

// `name=value`. A list repeats its name.
Settings parse(char **arguments) {
    Settings it;
    std::vector<std::string> interfaces;
    const std::map<std::string, std::string *> texts = {
        {"pipeline", &it.pipeline}, {"guards", &it.guards}, {"record", &it.record}, {"imu", &it.imu},
        {"torso_imu", &it.body_imus["torso"]}, {"kp_name", &it.interface_names[KP]}};
    const std::map<std::string, double *> numbers = {
        {"rate", &it.rate}, {"max_age", &it.max_age}, {"command_timeout", &it.command_timeout}, {"blend", &it.blend},
        {"black_box", &it.black_box}};
    for (; *arguments; arguments++) {
        const std::string argument = *arguments, name = argument.substr(0, argument.find('='));
        const std::string value = argument.substr(name.size() + 1);
        if (name == "joints") it.joints.push_back(value);
        else if (name == "command_interfaces") interfaces.push_back(value);
        else if (name == "max_effort") it.max_effort.push_back(std::stod(value));
        else if (name == "use_sim_time") it.use_sim_time = value == "True";
        else if (texts.count(name)) *texts.at(name) = value;
        else *numbers.at(name) = std::stod(value);
    }
    if (!interfaces.empty()) it.command_interfaces = interfaces;
    return it;
}

double number(std::istream &words) {
    std::string word;
    words >> word;
    return std::stod(word);
}

// Returns how often the real-time calls used the allocator.
long obey(Controller &controller, std::istream &words, bool is_simulated) {
    std::string order, word;
    words >> order;
    long calls = 0;
    auto counted = [&](auto call) {
        calls -= count_allocator_calls();
        call();
        calls += count_allocator_calls();
    };
    if (order == "activate") counted([&] { controller.activate(); });
    if (order == "deactivate") counted([&] { controller.deactivate(); });
    if (order == "update_in_no_time") counted([&] { controller.update(); });
    if (order == "update" || order == "update_unread") {
        for (double left = number(words); left > 0; left--) {
            if (is_simulated) controller.loop().advance(1'000'000).or_throw();
            counted([&] { controller.update(order == "update"); });
        }
    }
    if (order == "wait") controller.loop().advance(std::llround(number(words) * 1e6)).or_throw();
    if (order == "compute") controller.loop().inject_compute(std::llround(number(words) * 1e6)).or_throw();
    while (order == "mode" && words >> word) controller.request_mode(word);
    while (order == "request" && words >> word) controller.request(word);
    if (order == "command") {
        Twist twist;
        for (double &component : twist) component = number(words);
        controller.command(twist);
    }
    while (order == "set" && words >> word) {
        const double value = number(words);
        for (const Interface &state : controller.states()) *state.value = state.name == word ? value : *state.value;
    }
    return calls;
}

void print(const char *key, const std::vector<Interface> &interfaces) {
    std::cout << std::quoted(key) << ": {";
    for (const Interface &it : interfaces) {
        std::cout << (&it == interfaces.data() ? "" : ", ") << std::quoted(it.name) << ": \"" << *it.value << '"';
    }
    std::cout << "}, ";
}

}  // namespace

int main(int, char **arguments) try {
    static std::string log;
    spinal_set_log_callback([](void *, spinal_log_level, const char *line) { log += line; }, nullptr,
                            SPINAL_LOG_WARNING);
    const Settings settings = parse(arguments + 1);
    Controller controller(settings);
    if (count_allocator_calls() == 0) throw std::logic_error("the allocator's calls are not being counted");
    std::cout << std::setprecision(17);
    for (std::string line; std::getline(std::cin, line); log.clear()) {
        std::istringstream words(line);
        long calls = 0;
        try {
            calls = obey(controller, words, settings.use_sim_time);
        } catch (const std::exception &error) {
            log += error.what();
        }
        const Health health = controller.health();
        std::cout << '{';
        print("states", controller.states());
        print("commands", controller.commands());
        std::cout << "\"level\": " << int{health.level} << ", \"message\": " << std::quoted(health.message)
                  << ", \"mode\": " << std::quoted(health.mode) << ", \"log\": " << std::quoted(log)
                  << ", \"allocator_calls\": " << calls << '}' << std::endl;
    }
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
