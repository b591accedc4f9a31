#include "cpython/layout.h"

#include "cpython/code_digest.h"

#include "base/clock.h"

#define READS_MAX 20000
#define DEPTH_MAX 16
#define PIECE 512
#define FNV_PRIME UINT64_C(0x100000001b3)

struct hasher {
    pc_memory_fn read;
    int reads_left; /* below 0 once anything has failed */
    bool in_names, is_rewritten;
};

/* Enough of any constant's header to find its content. */
union header {
    PyObject object;
    PyVarObject sized;
    PyASCIIObject text;
};

static bool fetch(struct hasher *hasher, uint64_t address, void *out, size_t size) {
    if (--hasher->reads_left >= 0 && !hasher->read(address, out, size))
        hasher->reads_left = -1;
    return hasher->reads_left >= 0;
}

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * FNV_PRIME;
    return hash ^ hash >> 29;
}

static uint64_t hash_bytes(struct hasher *hasher, uint64_t hash, uint64_t address, size_t size) {
    uint8_t piece[PIECE];
    hash = mix(hash, size);
    for (size_t done = 0, step; done < size; done += step) {
        step = PC_MIN(size - done, sizeof piece);
        if (!fetch(hasher, address + done, piece, step))
            break;
        /* pytest gives what it adds to an assertion names that no source can hold. */
        hasher->is_rewritten |= hasher->in_names && !done && piece[0] == '@';
        for (size_t i = 0; i < step; i++)
            hash = mix(hash, piece[i]);
    }
    return hash;
}

static uint64_t hash_integer(struct hasher *hasher, uint64_t address, int64_t tag) {
#if PC_PYTHON_SINCE(12)
    const int64_t sign_bits = 3, flag_bits = 3;
    size_t digits = (uint64_t)tag >> flag_bits,
           offset = offsetof(PyLongObject, long_value.ob_digit);
    tag &= sign_bits;
#else
    size_t digits = tag < 0 ? -(size_t)tag : (size_t)tag, offset = offsetof(PyLongObject, ob_digit);
#endif
    return hash_bytes(hasher, mix('i', (uint64_t)tag), address + offset, digits * sizeof(digit));
}

static uint64_t hash_object(struct hasher *hasher, uint64_t address, int depth);

static uint64_t hash_items(struct hasher *hasher, uint64_t hash, uint64_t address, size_t count,
                           int depth) {
    uint64_t items[PIECE / sizeof(uint64_t)];
    for (size_t done = 0, step; done < count; done += step) {
        step = PC_MIN(count - done, PC_LENGTH(items));
        if (!fetch(hasher, address + done * sizeof *items, items, step * sizeof *items))
            break;
        for (size_t i = 0; i < step; i++)
            hash = mix(hash, hash_object(hasher, items[i], depth + 1));
    }
    return hash;
}

/* A sum, as the order of a set differs between processes. */
static uint64_t hash_set(struct hasher *hasher, uint64_t address, int depth) {
    PySetObject set;
    setentry entry;
    uint64_t sum = 0;
    if (!fetch(hasher, address, &set, offsetof(PySetObject, smalltable)))
        return 0;
    for (Py_ssize_t i = 0; i <= set.mask; i++) {
        if (!fetch(hasher, (uint64_t)set.table + (size_t)i * sizeof entry, &entry, sizeof entry))
            break;
        sum += entry.key ? hash_object(hasher, (uint64_t)entry.key, depth + 1) : 0;
    }
    return mix('s', sum);
}

static uint64_t hash_object(struct hasher *hasher, uint64_t address, int depth) {
    const PyObject *singletons[] = {Py_None, Py_True, Py_False, Py_Ellipsis};
    for (size_t i = 0; i < PC_LENGTH(singletons); i++)
        if (address == (uint64_t)singletons[i])
            return mix('n', i);
    union header header;
    if (depth > DEPTH_MAX)
        hasher->reads_left = -1;
    if (!fetch(hasher, address, &header, sizeof header.sized))
        return 0;
    const PyTypeObject *type = header.object.ob_type;
    size_t size = (size_t)header.sized.ob_size;
    if (type == &PyUnicode_Type && fetch(hasher, address, &header, sizeof header.text)) {
        size_t offset =
            header.text.state.ascii ? sizeof header.text : sizeof(PyCompactUnicodeObject);
        if (header.text.state.compact)
            return hash_bytes(hasher, mix('u', header.text.state.kind), address + offset,
                              size * header.text.state.kind);
    } else if (type == &PyBytes_Type) {
        return hash_bytes(hasher, 'b', address + offsetof(PyBytesObject, ob_sval), size);
    } else if (type == &PyLong_Type) {
        return hash_integer(hasher, address, header.sized.ob_size);
    } else if (type == &PyFloat_Type || type == &PyComplex_Type) {
        return hash_bytes(hasher, 'f', address + sizeof(PyObject),
                          (size_t)type->tp_basicsize - sizeof(PyObject));
    } else if (type == &PyTuple_Type) {
        return hash_items(hasher, 't', address + offsetof(PyTupleObject, ob_item), size, depth);
    } else if (type == &PySlice_Type) {
        return hash_items(hasher, ':', address + offsetof(PySliceObject, start), 3, depth);
    } else if (type == &PyFrozenSet_Type) {
        return hash_set(hasher, address, depth);
    } else if (type == &PyCode_Type) {
        return 'c'; /* It has a digest of its own. */
    }
    hasher->reads_left = -1;
    return 0;
}

struct pc_code_digest pc_code_digest(uint64_t address, pc_memory_fn read) {
    struct hasher hasher = {.read = read, .reads_left = READS_MAX};
    PyCodeObject code;
    if (!fetch(&hasher, address, &code, offsetof(PyCodeObject, co_code_adaptive)))
        return (struct pc_code_digest){0};
    const PyObject *parts[] = {code.co_qualname, code.co_linetable, code.co_consts,
                               code.co_localsplusnames, code.co_names};
    uint64_t hash = (uint64_t)code.co_firstlineno;
    for (size_t i = 0; i < PC_LENGTH(parts); i++) {
        hasher.in_names = parts[i] == code.co_names;
        hash = mix(hash, hash_object(&hasher, (uint64_t)parts[i], 0));
    }
    return (struct pc_code_digest){hasher.reads_left < 0 ? 0 : hash | 1, hasher.is_rewritten};
}
