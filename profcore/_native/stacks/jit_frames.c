#include "stacks/jit_frames.h"

#include "cpython/interpreter.h"
#include "cpython/jit_trace.h"
#include "cpython/line_table.h"

/* A stencil, the shim that calls it, and the opcode's function in a tail-calling interpreter. */
#define FRAMES_MAX 3

size_t pc_jit_evaluator(const struct pc_native_stack *native, size_t i, uint64_t entry) {
    for (size_t above = i + 1; above < native->count && above <= i + FRAMES_MAX; above++) {
        const struct pc_native_frame *frame = &native->frames[above];
        const struct pc_module *module = pc_module_of(frame->code);
        if (module && !module->is_interpreter)
            break;
        if (module && entry >= frame->sp && entry < frame->cfa)
            return pc_jit_is_on() ? above : i;
    }
    return i;
}

static void read_tables_once(int64_t time_ns) {
    static bool is_tried;
    if (is_tried)
        return;
    struct pc_lookup lookup = {time_ns, pc_interpreter_address()};
    const struct pc_mapping *mapping = (const void *)pc_mappings_find(&lookup, lookup.pc);
    struct pc_data_symbol stencils, names;
    if (mapping && pc_module_find_data(&mapping->file, &pc_jit_stencils, &stencils) &&
        pc_module_find_data(&mapping->file, &pc_jit_names, &names))
        pc_jit_read_tables(stencils, names);
    is_tried = mapping;
}

static uint32_t line_at(const struct pc_code *code, int64_t index) {
    return pc_line_at(code->bytes + code->text_size, code->table_size, code->first_line, index);
}

uint32_t pc_jit_line(const struct pc_code *code, uint64_t executor, uint64_t address,
                     int64_t time_ns) {
    struct pc_jit_place place;
    if (!address || executor <= PC_ANY_EXECUTOR)
        return 0;
    read_tables_once(time_ns);
    if (!pc_jit_find_place(executor, address, &place))
        return 0;
    uint32_t line = line_at(code, place.first);
    return line == line_at(code, place.last) ? line : 0;
}
