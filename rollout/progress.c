#include "rollout/progress.h"

#include "rollout/batch.h"

Millis progress_end(const Record *record, size_t limit, size_t left, Millis now) {
    Millis length = record->turn_length, end = now;
    if (!length || !left)
        return 0;
    EACH_TURN (turn, record) {
        Millis drained_at = turn->drained_at ? turn->drained_at : turn->since;
        end = MAX(end, (turn->phase == PHASE_DRAINING ? now : MIN(drained_at, now)) + length);
    }
    Record ahead = {.batch = record->batch, .last_request = record->last_request};
    if (ahead.batch.request != ahead.last_request)
        ahead.batch = (Batch){.request = ahead.last_request};
    for (size_t round = record->turn_count; (left -= MIN(round, left)) > 0; end += length) {
        ahead.batch.proved += (int64_t)round;
        round = batch_width(&ahead, limit);
    }
    return end;
}

static const char *cut_of(const Record *record) {
    const char *detail = NULL;
    JSON_EACH (entry, json_at(record->document, "history"))
        if (text_equal(json_text(entry, "event"), "surge-cut"))
            detail = json_text(entry, "detail");
    return record->surge_cut ? text_or(detail, "the cloud added fewer spares than max_surge") : NULL;
}

json_t *progress_to_json(const Record *record, const Census *census, Millis now) {
    if (!record->request.at)
        return json_null();
    size_t total = size_without_spares(record, census), limit = batch_limit(record, census);
    size_t left = 0, stay = 0;
    for (const Instance *each = census->view.instances; each < census->view.instances + census->view.count;
         each++) {
        if (each->leaving || record_find_turn(record, each->id) || !census_outdated(census, each))
            continue;
        left++;
        stay += !census_awaits_turn(census, each);
    }
    EACH_TURN (turn, record)
        left += !turn->retire;
    json_t *progress = json_object();
    json_put_int(progress, "done", (int64_t)(total - MIN(left, total)));
    json_put_int(progress, "total", (int64_t)total);
    json_put_int(progress, "turns", (int64_t)record->turn_count);
    json_put_int(progress, "limit", (int64_t)limit);
    json_put_int(progress, "spares", (int64_t)spares_serving(record, census));
    json_put_text(progress, "surge_cut", cut_of(record));
    json_put_time(progress, "ends_at", now ? progress_end(record, limit, left - stay, now) : 0);
    return progress;
}
