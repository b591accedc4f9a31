#include "cpython/layout.h"

#include "cpython/code_copy.h"

#include "base/clock.h"
#include "cpython/code_digest.h"

#define NAME_CHARACTERS_MAX 1000
#define FILE_CHARACTERS_MAX 4096
#define LINE_TABLE_MAX (16 * 1024 * 1024)
#define BYTECODE_MAX (256 * 1024)
#define UTF8_MAX 4
#define ELLIPSIS 0x2026

struct text {
    uint64_t data;
    size_t length, width;
    bool shortened;
};

bool pc_read_directly(uint64_t address, void *out, size_t size) {
    memcpy(out, (const void *)address, size);
    return true;
}

static bool find_text(const PyObject *object, size_t limit, pc_memory_fn read, struct text *text) {
    uint64_t address = (uint64_t)object;
    PyASCIIObject header;
    if (!address || !read(address, &header, sizeof header) || header.length < 0)
        return false;
    *text = (struct text){.length = PC_MIN((size_t)header.length, limit),
                          .width = header.state.kind,
                          .shortened = (size_t)header.length > limit};
    if (text->width != 1 && text->width != 2 && text->width != 4)
        return false;
    if (!header.state.compact)
        return read(address + offsetof(PyUnicodeObject, data), &text->data, sizeof text->data);
    text->data = address + (header.state.ascii ? sizeof header : sizeof(PyCompactUnicodeObject));
    return header.ob_base.ob_type == &PyUnicode_Type;
}

/* Lone surrogates are encoded like any other character, as "surrogatepass" expects. */
static size_t put_utf8(uint8_t *out, uint32_t character) {
    if (character < 0x80) {
        *out = (uint8_t)character;
        return 1;
    }
    size_t size = character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, character >>= 6)
        out[i] = 0x80 | (character & 0x3f);
    out[0] = (uint8_t)(0xff00 >> size | character);
    return size;
}

static bool append_text(struct pc_code *code, const struct text *text, pc_memory_fn read) {
    uint8_t piece[256];
    for (size_t done = 0, size = text->length * text->width; done < size; done += sizeof piece) {
        size_t step = PC_MIN(size - done, sizeof piece);
        if (!read(text->data + done, piece, step))
            return false;
        for (size_t i = 0; i < step; i += text->width) {
            uint32_t character = 0; /* both supported processors are little-endian */
            memcpy(&character, piece + i, text->width);
            code->text_size += put_utf8(code->bytes + code->text_size, character);
        }
    }
    if (text->shortened)
        code->text_size += put_utf8(code->bytes + code->text_size, ELLIPSIS);
    return true;
}

struct pc_code *pc_code_copy(uint64_t address, pc_memory_fn read) {
    PyCodeObject object;
    PyVarObject table;
    struct text name, file;
    if (!read(address, &object, offsetof(PyCodeObject, co_code_adaptive)) ||
        object.ob_base.ob_base.ob_type != &PyCode_Type ||
        !find_text(object.co_qualname, NAME_CHARACTERS_MAX, read, &name) ||
        !find_text(object.co_filename, FILE_CHARACTERS_MAX, read, &file) || !object.co_linetable ||
        !read((uint64_t)object.co_linetable, &table, sizeof table) || table.ob_size < 0)
        return NULL;
    size_t table_size = table.ob_size > LINE_TABLE_MAX ? 0 : (size_t)table.ob_size;
    size_t units = (size_t)object.ob_base.ob_size;
    size_t bytecode_size = units > BYTECODE_MAX / PC_CODE_UNIT_SIZE ? 0 : units * PC_CODE_UNIT_SIZE;
    struct pc_code *code = malloc(sizeof *code + UTF8_MAX * (name.length + file.length + 2) +
                                  table_size + bytecode_size);
    if (!code)
        return NULL;
    *code = (struct pc_code){.address = address,
                             .first_line = object.co_firstlineno,
                             .first_traceable = object._co_firsttraceable,
                             .is_coroutine = object.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR),
                             .units = units,
                             .frame_size = pc_code_frame_size(&object),
                             .digest = pc_code_digest(address, read),
                             .table_size = table_size,
                             .bytecode_size = bytecode_size};
    bool copied = append_text(code, &name, read);
    code->name_size = code->text_size;
    if (copied && append_text(code, &file, read) &&
        read((uint64_t)object.co_linetable + offsetof(PyBytesObject, ob_sval),
             code->bytes + code->text_size, table_size) &&
        read(address + offsetof(PyCodeObject, co_code_adaptive),
             code->bytes + code->text_size + table_size, bytecode_size))
        return code;
    free(code);
    return NULL;
}

bool pc_code_looks_freed(uint64_t address, pc_memory_fn read) {
    uint64_t first_word;
    if (!read(address, &first_word, sizeof first_word))
        return true;
#ifdef Py_GIL_DISABLED
    return false;
#else
    /* Allocators put a link, or NULL, where the reference count was. No count uses these bits. */
    const uint64_t pointer_bits = UINT64_C(0xffff) << 32;
    return !first_word || first_word & pointer_bits;
#endif
}

static bool index_from(const struct pc_code *code, uint64_t base, uint64_t instruction,
                       int64_t *index) {
    *index = (int64_t)(instruction - base) / PC_CODE_UNIT_SIZE;
    return *index >= -1 && *index < (int64_t)code->units;
}

bool pc_code_index(const struct pc_code *code, uint64_t instruction, pc_memory_fn read,
                   int64_t *index) {
    uint64_t inline_code = code->address + offsetof(PyCodeObject, co_code_adaptive);
    if (index_from(code, inline_code, instruction, index))
        return true;
#if defined(Py_GIL_DISABLED) && PC_PYTHON_SINCE(14)
    /* Each thread runs its own copy of the bytecode. */
    uint64_t copies, count, base;
    if (!read(code->address + offsetof(PyCodeObject, co_tlbc), &copies, sizeof copies) ||
        !read(copies + offsetof(_PyCodeArray, size), &count, sizeof count))
        return false;
    for (uint64_t i = 1; i < PC_MIN(count, UINT16_MAX); i++) {
        if (!read(copies + offsetof(_PyCodeArray, entries) + i * sizeof base, &base, sizeof base))
            break;
        if (base && index_from(code, base, instruction, index))
            return true;
    }
#else
    (void)read;
#endif
    return false;
}
