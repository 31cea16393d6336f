#include <ctype.h>
#include <getopt.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rig.h"

static const char USAGE[] =
    "Runs a pipeline against a MuJoCo scene. With no options, it balances a cart-pole.\n"
    "\n"
    "  --scene FILE        the scene\n"
    "  --pipeline PATH     a policy's folder, or its description, recipe or config\n"
    "  --robot FILE        a robot's file, in place of a pipeline\n"
    "  --guards FILE       a YAML file whose `guards` section to apply\n"
    "  --recipe            give a model the recipe that its config or its metadata holds\n"
    "  --joint-names A,B   name a recipe's joints, in the robot's order [the scene's, in its order]\n"
    "  --int16             keep the networks' weights as 16-bit integers\n"
    "  --keyframe NAME     where to start [home, if the scene has it]\n"
    "  --command X,Y,YAW   the velocity command, in m/s and rad/s [0,0,0]\n"
    "  --seconds S         the simulated time [10]\n"
    "  --real-time         run the loop on its own thread by the wall clock, not in lock-step\n"
    "  --rate HZ           the loop's rate [the pipeline's]\n"
    "  --latency-ms MS     the loop's fixed latency [0]\n"
    "  --max-age-ms MS     the age of the sensors at which the guard trips [the file's, or five periods]\n"
    "  --record FILE       record every tick as MCAP\n"
    "  --base NAME         the body to watch [the one with a free joint, or else the highest]\n"
    "  --min-height M      the height below which it has fallen [60% of that at the start]\n"
    "\n"
    "Requests to make, each at a simulated time in seconds:\n"
    "  --pause S           pause the loop: the drives hold the last targets\n"
    "  --resume S          resume it\n"
    "  --swap S            swap in a new instance of the pipeline\n"
    "  --switch S:MODE     ask a robot for a mode; may be repeated\n"
    "\n"
    "Faults to inject:\n"
    "  --delay-ms MS       commands reach the drives this much later\n"
    "  --dropouts SHARE    the share of periods, from 0 to 1, in which no sensor data arrives\n"
    "  --nan SHARE         the share of periods in which the sensors read NaN\n"
    "  --seed N            chooses those periods [0]\n"
    "  --push S:X,Y        push the base with this force, in newtons, for 0.2 s; may be repeated\n"
    "  --cross A,B         these two joints' sensors arrive in each other's places\n"
    "  --xyzw              quaternions arrive as x, y, z, w where w, x, y, z is expected\n"
    "\n"
    "Exit codes: 0 the robot stayed up, 1 it fell, 2 bad input or usage, 3 it stayed up with a fault latched\n";

void print_line(FILE *stream, const char *format, ...) {
    char line[2000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    // A name from a bundle or a scene must not command the terminal.
    for (const unsigned char *byte = (unsigned char *)line; *byte; byte++) {
        fprintf(stream, isprint(*byte) ? "%c" : "\\x%02x", *byte);
    }
    fputc('\n', stream);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) fail("out of memory");
    return memory;
}

static double parse_number(const char *option, const char *text, double highest) {
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= 0 && value <= highest)) {
        fail("--%s takes a number from 0 to %g, not '%s'", option, highest, text);
    }
    return value;
}

static void parse_command(const char *text, double command[3]) {
    char extra;
    int count = sscanf(text, "%lf,%lf,%lf%c", &command[0], &command[1], &command[2], &extra);
    if (count != 3 || !isfinite(command[0] + command[1] + command[2])) {
        fail("--command takes three numbers such as 0.5,0,0, not '%s'", text);
    }
}

static Event parse_switch(const char *text) {
    Event event = {0};
    int end = 0;
    sscanf(text, "%lf:%n", &event.seconds, &end);
    if (!end || !(event.seconds >= 0)) fail("--switch takes a time and a mode such as 3:walk, not '%s'", text);
    event.mode = text + end;
    return event;
}

static Event parse_push(const char *text) {
    Event event = {0};
    char extra;
    int count = sscanf(text, "%lf:%lf,%lf%c", &event.seconds, &event.force[0], &event.force[1], &extra);
    if (count != 3 || !(event.seconds >= 0) || !isfinite(event.force[0] + event.force[1])) {
        fail("--push takes a time and a force such as 3:200,0, not '%s'", text);
    }
    return event;
}

// Cuts the text up in place.
static void parse_joint_names(char *text, Options *options) {
    options->joint_names = allocate(strlen(text), sizeof *options->joint_names);
    for (char *name = strtok(text, ", "); name; name = strtok(NULL, ", ")) {
        options->joint_names[options->joint_name_count++] = name;
    }
}

Options parse_options(int argc, char **argv) {
    Options options = {.scene = RIG_FOLDER "/cart_pole.xml", .pipeline = RIG_FOLDER "/cart_pole", .seconds = 10};
    options.min_height = options.pause = options.resume = options.swap = NAN;
    const char *command = "0,0,0", *joint_names = NULL;
    options.events = allocate(argc, sizeof(Event));
    // Each option sets a text, a number up to `highest` or a flag, or adds an event.
    bool wants_help = false;
    const struct {
        const char *name, **text;
        double *number, highest;
        bool *flag;
        Event (*parse_event)(const char *);
    } table[] = {
        {"scene", .text = &options.scene},
        {"pipeline", .text = &options.pipeline},
        {"robot", .text = &options.pipeline},
        {"guards", .text = &options.guards},
        {"recipe", .flag = &options.recipe},
        {"joint-names", .text = &joint_names},
        {"int16", .flag = &options.int16},
        {"keyframe", .text = &options.keyframe},
        {"command", .text = &command},
        {"seconds", .number = &options.seconds, .highest = 1e6},
        {"real-time", .flag = &options.real_time},
        {"rate", .number = &options.rate, .highest = 1e6},
        {"latency-ms", .number = &options.latency_ms, .highest = 1e6},
        {"max-age-ms", .number = &options.max_age_ms, .highest = 1e6},
        {"record", .text = &options.recording},
        {"base", .text = &options.base},
        {"min-height", .number = &options.min_height, .highest = 1e6},
        {"pause", .number = &options.pause, .highest = 1e6},
        {"resume", .number = &options.resume, .highest = 1e6},
        {"swap", .number = &options.swap, .highest = 1e6},
        {"delay-ms", .number = &options.delay_ms, .highest = 1e4},
        {"dropouts", .number = &options.dropouts, .highest = 1},
        {"nan", .number = &options.nan, .highest = 1},
        {"seed", .number = &options.seed, .highest = 1e9},
        {"switch", .parse_event = parse_switch},
        {"push", .parse_event = parse_push},
        {"cross", .text = &options.crossed},
        {"xyzw", .flag = &options.xyzw},
        {"help", .flag = &wants_help},
    };
    enum { COUNT = sizeof table / sizeof *table };
    struct option known[COUNT + 1] = {{0}};
    for (int i = 0; i < COUNT; i++) {
        known[i] = (struct option){table[i].name, table[i].flag ? no_argument : required_argument, NULL, i};
    }

    for (int i; (i = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (i >= COUNT) fail("--help lists the options");
        if (table[i].text) *table[i].text = optarg;
        if (table[i].number) *table[i].number = parse_number(table[i].name, optarg, table[i].highest);
        if (table[i].flag) *table[i].flag = true;
        if (table[i].parse_event) options.events[options.event_count++] = table[i].parse_event(optarg);
    }
    if (optind < argc) fail("'%s' is not an option; --help lists them", argv[optind]);
    if (wants_help) {
        fputs(USAGE, stdout);
        exit(EXIT_SUCCESS);
    }
    parse_command(command, options.command);
    if (joint_names) parse_joint_names((char *)joint_names, &options);
    return options;
}
