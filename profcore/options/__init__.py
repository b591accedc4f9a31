"""Settings, output paths and perf's flags. With the gate closed, only `config` is imported."""
