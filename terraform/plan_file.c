/* A saved plan is a zip. Its entry "tfplan" is a protocol buffer, in which the backend's settings are
 * MessagePack. Its entry "tfstate" is the state that the plan starts from. */
#include "terraform/plan_file.h"

#include "terraform/plan.h"

#include <minizip/unzip.h>
#include <msgpack.h>

/* Field numbers in Terraform's planfile.proto. */
enum {
    PLAN_BACKEND = 13,
    BACKEND_TYPE = 1,
    BACKEND_CONFIG = 2,
    BACKEND_WORKSPACE = 3,
    VALUE_MSGPACK = 1
};
#define SETTINGS_LIMIT MIB
#define STATE_HEAD KIB

typedef struct {
    const char *at;
    size_t length;
} Bytes;

static bool read_varint(Bytes *rest, uint64_t *number) {
    *number = 0;
    for (unsigned shift = 0; rest->length && shift < 64; shift += 7) {
        unsigned char byte = (unsigned char)*rest->at++;
        rest->length--;
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* A field that holds a string or a message. Empty if there is none. */
static Bytes field_of(Bytes rest, uint64_t wanted) {
    enum {
        VARINT = 0,
        FIXED64 = 1,
        DELIMITED = 2,
        FIXED32 = 5
    };
    for (uint64_t tag, size; read_varint(&rest, &tag); rest.at += size, rest.length -= size) {
        uint64_t type = tag & 7;
        size = type == FIXED64 ? 8 : 4;
        if (type != FIXED64 && type != FIXED32 && !read_varint(&rest, &size))
            break;
        size = type == VARINT ? 0 : size;
        if (size > rest.length)
            break;
        if (type == DELIMITED && tag >> 3 == wanted)
            return (Bytes){rest.at, size};
    }
    return (Bytes){"", 0};
}

static json_t *json_from_msgpack(const msgpack_object *value) {
    json_t *result = NULL;
    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        return json_boolean(value->via.boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return json_integer(value->via.i64);
    case MSGPACK_OBJECT_STR:
        return json_stringn(value->via.str.size ? value->via.str.ptr : "", value->via.str.size);
    case MSGPACK_OBJECT_ARRAY:
        result = json_array();
        for (uint32_t i = 0; i < value->via.array.size; i++)
            json_array_append_new(result, json_from_msgpack(&value->via.array.ptr[i]));
        return result;
    case MSGPACK_OBJECT_MAP:
        result = json_object();
        for (uint32_t i = 0; i < value->via.map.size; i++) {
            AUTO_JSON json_t *key = json_from_msgpack(&value->via.map.ptr[i].key);
            json_object_set_new(result, json_string_value(key),
                                json_from_msgpack(&value->via.map.ptr[i].val));
        }
        return result;
    default:
        return json_null();
    }
}

bool plan_file_read_backend(const Buf *message, PlanFile *plan) {
    Bytes backend = field_of((Bytes){buf_text(message), message->length}, PLAN_BACKEND);
    Bytes type = field_of(backend, BACKEND_TYPE), workspace = field_of(backend, BACKEND_WORKSPACE);
    Bytes settings = field_of(field_of(backend, BACKEND_CONFIG), VALUE_MSGPACK);
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    if (type.length && settings.length <= SETTINGS_LIMIT &&
        msgpack_unpack_next(&unpacked, settings.at, settings.length, NULL) == MSGPACK_UNPACK_SUCCESS) {
        plan->backend = json_pack("{ss# so?}", "type", type.at, (int)type.length, "config",
                                  json_from_msgpack(&unpacked.data));
        plan->workspace = xstrndup(workspace.at, workspace.length);
    }
    msgpack_unpacked_destroy(&unpacked);
    return plan->backend != NULL;
}

/* Reads about `limit` bytes at most, and returns the entry's whole size. */
static size_t read_entry(unzFile zip, const char *name, size_t limit, Buf *out) {
    unz_file_info64 info;
    if (unzLocateFile(zip, name, 1) != UNZ_OK ||
        unzGetCurrentFileInfo64(zip, &info, NULL, 0, NULL, 0, NULL, 0) != UNZ_OK ||
        unzOpenCurrentFile(zip) != UNZ_OK)
        return 0;
    char chunk[32 * KIB];
    for (int got; out->length < limit && (got = unzReadCurrentFile(zip, chunk, sizeof(chunk))) > 0;)
        buf_add(out, chunk, (size_t)got);
    unzCloseCurrentFile(zip);
    return info.uncompressed_size;
}

bool plan_file_read(int fd, PlanFile *plan) {
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);
    AUTO_BUF Buf message = {0};
    AUTO_BUF Buf state = {0};
    plan_file_clear(plan);
    unzFile zip = unzOpen64(path);
    if (!zip)
        return false;
    read_entry(zip, "tfplan", PLAN_LIMIT, &message);
    plan->state_size = read_entry(zip, "tfstate", STATE_HEAD, &state);
    unzClose(zip);
    /* It comes before any text of the user's. */
    const char *lineage = text_after(strstr(buf_text(&state), "\"lineage\":"), "\"lineage\":");
    AUTO_JSON json_t *value =
        json_loads(text_or(lineage, ""), JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL);
    SET_TEXT(plan->lineage, "%s", text_or(json_string_value(value), ""));
    return plan_file_read_backend(&message, plan);
}

void plan_file_clear(PlanFile *plan) {
    json_decref(plan->backend);
    free(plan->workspace);
    *plan = (PlanFile){0};
}
