#include "images.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace spinal_ros {

namespace {

struct Encoding {
    const char *name;
    size_t channels;
    // The bytes of one channel of one pixel. Four are a float.
    size_t bytes;
    bool is_bgr;
    // For depth, how many of its units make a metre; else 0.
    double per_metre;
};

const Encoding ENCODINGS[] = {
    {"rgb8", 3, 1, false, 0},   {"bgr8", 3, 1, true, 0},      {"rgba8", 4, 1, false, 0},
    {"bgra8", 4, 1, true, 0},   {"mono8", 1, 1, false, 0},    {"8UC1", 1, 1, false, 0},
    {"mono16", 1, 2, false, 0}, {"16UC1", 1, 2, false, 1000}, {"32FC1", 1, 4, false, 1},
};

// The lengths of the last three axes. A missing one is 1.
std::array<size_t, 3> last_axes(const spinal_port_info &port) {
    std::array<size_t, 3> lengths{1, 1, 1};
    for (int i = 1; i <= std::min(port.ndim, 3); i++) lengths[3 - i] = static_cast<size_t>(port.shape[port.ndim - i]);
    return lengths;
}

bool is_channel_count(size_t count) { return count == 1 || count == 3 || count == 4; }

// Alpha may be dropped, but colour is never made or lost.
bool fits(const Encoding &encoding, size_t channels, const spinal_port_info &port) {
    bool is_too_wide = encoding.bytes > 1 && port.byte_count == port.element_count;
    return !is_too_wide && (encoding.channels == channels || (encoding.channels == 4 && channels == 3));
}

double sample(const uint8_t *data, size_t bytes, bool is_big_endian) {
    uint32_t bits = 0;
    for (size_t i = 0; i < bytes; i++) bits = bits << 8 | data[is_big_endian ? i : bytes - 1 - i];
    if (bytes < 4) return bits;
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

}  // namespace

bool holds_one_image(const spinal_port_info &port) {
    auto [first, middle, last] = last_axes(port);
    return port.ndim >= 2 && port.element_count > 0 && first * middle * last == port.element_count &&
           (is_channel_count(first) || is_channel_count(last));
}

std::string read_image(const sensor_msgs__msg__Image &image, Route &route) {
    using std::to_string;
    const size_t height = image.height, width = image.width;
    const auto [first, middle, last] = last_axes(route.port);
    const bool is_planar = is_channel_count(first) && middle == height && last == width;
    if (!is_planar && !(is_channel_count(last) && first == height && middle == width)) {
        bool looks_planar = is_channel_count(first);
        return "the image is " + to_string(width) + "x" + to_string(height) + "; resize it to " +
               to_string(looks_planar ? last : middle) + "x" + to_string(looks_planar ? middle : first);
    }

    const size_t channels = is_planar ? first : last;
    const std::string name(image.encoding.data, image.encoding.size);
    const Encoding *encoding = nullptr;
    std::vector<std::string> fitting;
    for (const Encoding &each : ENCODINGS) {
        if (!fits(each, channels, route.port)) continue;
        if (name == each.name) encoding = &each;
        fitting.push_back(each.name);
    }
    if (!encoding) return "the encoding is '" + name.substr(0, 32) + "'; convert it to one of " + join(fitting);

    const size_t pixel_bytes = encoding->channels * encoding->bytes;
    if (image.step < width * pixel_bytes || image.data.size < uint64_t{image.step} * height) {
        return "the image has " + to_string(image.data.size) + " bytes and a step of " + to_string(image.step) +
               "; it needs " + to_string(height) + " steps of at least " + to_string(width * pixel_bytes);
    }

    // Depth is in metres, but whole numbers can only hold it as millimetres.
    const bool is_whole = route.port.dtype < SPINAL_FLOAT16;
    const double factor = route.scale * (encoding->per_metre ? (is_whole ? 1000 : 1) / encoding->per_metre : 1);
    for (size_t channel = 0; channel < channels; channel++) {
        const bool is_swapped = channels >= 3 && channel < 3 && encoding->is_bgr != route.is_bgr;
        const uint8_t *source = image.data.data + (is_swapped ? 2 - channel : channel) * encoding->bytes;
        double *target = route.values.data() + (is_planar ? channel * height * width : channel);
        for (size_t row = 0; row < height; row++) {
            for (size_t column = 0; column < width; column++) {
                const uint8_t *data = source + row * image.step + column * pixel_bytes;
                double value = factor * sample(data, encoding->bytes, image.is_bigendian);
                // Among whole numbers, 0 is ROS's mark for no reading.
                if (is_whole) value = std::isfinite(value) ? std::round(value) : 0;
                target[(row * width + column) * (is_planar ? 1 : channels)] = value;
            }
        }
    }
    return "";
}

}  // namespace spinal_ros
