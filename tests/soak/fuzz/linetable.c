/* Any bytes as a line table. */
#include <assert.h>
#include <string.h>

#include "cpython/line_table.c"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct {
        int64_t index;
        int32_t first_line;
    } question;
    if (size < sizeof question)
        return 0;
    memcpy(&question, data, sizeof question);
    data += sizeof question;
    size -= sizeof question;
    uint32_t line = pc_line_at(data, size, question.first_line, question.index);
    assert(line <= INT32_MAX);
    assert(!line || question.index < 8 * (int64_t)size);
    return 0;
}
