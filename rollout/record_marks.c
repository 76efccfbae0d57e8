/* The instants that the record keeps for a day, to count reimages and their like. */
#include "rollout/record.h"

static Millis mark_at(const json_t *marks, size_t index) {
    return time_parse(json_string_value(json_array_get(marks, index)));
}

void record_mark(Record *record, const char *kind, const char *instance, Millis now) {
    json_t *instances = json_child(record->document, kind), *marks = NULL;
    if (!json_is_array(json_object_get(instances, instance)))
        json_object_set_new(instances, instance, json_array());
    json_array_append_new(json_object_get(instances, instance), json_string(time_text(now).text));
    const char *id = NULL;
    void *next = NULL;
    json_object_foreach_safe (instances, next, id, marks) {
        while (json_array_size(marks) > 1000 || (json_array_size(marks) && mark_at(marks, 0) < now - DAY))
            json_array_remove(marks, 0);
        if (!json_array_size(marks))
            json_object_del(instances, id);
    }
}

void record_move_marks(Record *record, const char *kind, const char *from, const char *to) {
    json_t *instances = json_at(record->document, kind), *marks = json_object_get(instances, from);
    if (marks)
        json_object_set_new(instances, to, json_incref(marks));
    json_object_del(instances, from);
}

size_t record_marks_since(const Record *record, const char *kind, const char *instance, Millis since) {
    const json_t *marks = json_object_get(json_at(record->document, kind), instance);
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(marks); i++)
        count += mark_at(marks, i) >= since;
    return count;
}

Millis record_last_mark(const Record *record, const char *kind, const char *instance) {
    const json_t *marks = json_object_get(json_at(record->document, kind), instance);
    return mark_at(marks, json_array_size(marks) - 1);
}
