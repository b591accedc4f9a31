"""The named measurements of a benchmark, and the rows that they print."""

MEASUREMENTS = {}


def measurement(function):
    MEASUREMENTS[function.__name__] = function
    return function


def show(label, figure):
    print(f"| {label} | {figure} |", flush=True)


def parse(parser, module):
    """The options, and those measurements of the module of that name that they choose."""
    own = {name: each for name, each in MEASUREMENTS.items() if each.__module__ == module}
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(own))
    options = parser.parse_args()
    if unknown := set(options.names) - own.keys():
        parser.error(f"no such measurement: {', '.join(sorted(unknown))}")
    return options, [own[name] for name in options.names or own]
