/* Which instances are outdated: by the launch template's id and number, with the aliases resolved. */
#include "providers/aws/group.h"

#include "base/hash.h"

#define MIXED "MixedInstancesPolicy.LaunchTemplate"

static const json_t *main_template(const json_t *described) {
    const json_t *plain = json_at(described, "LaunchTemplate");
    return json_is_object(plain) ? plain : json_at(described, MIXED ".LaunchTemplateSpecification");
}

static const json_t *override_at(const json_t *described, size_t index) {
    return json_array_get(json_at(described, MIXED ".Overrides"), index);
}

static const json_t *template_of(const json_t *described, const json_t *override) {
    const json_t *own = json_at(override, "LaunchTemplateSpecification");
    return json_is_object(own) ? own : main_template(described);
}

static const char *key_of(const json_t *template) {
    return text_or(json_text(template, "LaunchTemplateId"),
                   text_or(json_text(template, "LaunchTemplateName"), ""));
}

static bool look_up(Group *group, const json_t *template, Templates *target, Error *error) {
    const char *id = text_or(json_text(template, "LaunchTemplateId"), NULL), *key = key_of(template);
    if (!*key || (id && json_int(template, "Version") > 0) || json_object_get(target->templates, key))
        return true;
    AUTO_JSON json_t *reply =
        aws_query(&group->aws, "ec2", "DescribeLaunchTemplates",
                  FIELDS(id ? "LaunchTemplateId.1" : "LaunchTemplateName.1", key), error);
    json_t *found = json_array_get(json_at(reply, "launchTemplates"), 0);
    if (reply &&
        (json_int(found, "latestVersionNumber") <= 0 || json_int(found, "defaultVersionNumber") <= 0))
        return FAIL(error, ERROR_FAILED,
                    "EC2 does not know the group's launch template. Check that it exists");
    return reply ? json_object_set(target->templates, key, found) == 0
                 : FAIL_WITHIN(error, "cannot read the launch template");
}

bool target_resolve(Group *group, const json_t *described, Templates *target, Error *error) {
    *target = (Templates){described, json_object()};
    for (size_t i = 0; override_at(described, i); i++)
        if (!look_up(group, template_of(described, override_at(described, i)), target, error))
            return false;
    return look_up(group, main_template(described), target, error);
}

/* As ID:NUMBER. */
static char *resolved(const Templates *target, const json_t *template) {
    const json_t *known = json_object_get(target->templates, key_of(template));
    int64_t number = json_int(template, "Version");
    if (number <= 0)
        number =
            json_int(known, text_equal(json_text(template, "Version"), "$Latest") ? "latestVersionNumber"
                                                                                  : "defaultVersionNumber");
    return xasprintf("%s:%lld", text_or(json_text(known, "launchTemplateId"), key_of(template)),
                     (long long)number);
}

static bool is_made_from(const Templates *target, const json_t *member, const json_t *template) {
    AUTO_FREE char *wanted = resolved(target, template);
    AUTO_FREE char *has = resolved(target, json_at(member, "LaunchTemplate"));
    return text_equal(wanted, has);
}

bool target_is_met(const Templates *target, const json_t *member) {
    const json_t *described = target->described;
    const char *configuration = text_or(json_text(member, "LaunchConfigurationName"), NULL);
    if (configuration)
        return text_equal(configuration, json_text(described, "LaunchConfigurationName"));
    /* One that was attached, or that shows an alias, does not say. Silence is no reason to replace it. */
    if (json_int(member, "LaunchTemplate.Version") <= 0)
        return true;
    if (!override_at(described, 0))
        return is_made_from(target, member, main_template(described));
    /* An override with requirements in the place of a type may have chosen any type. */
    for (size_t i = 0; override_at(described, i); i++) {
        const json_t *override = override_at(described, i);
        const char *type = text_or(json_text(override, "InstanceType"), NULL);
        if ((!type || text_equal(type, json_text(member, "InstanceType"))) &&
            is_made_from(target, member, template_of(described, override)))
            return true;
    }
    return false;
}

void target_name(const Templates *target, char *name, size_t size) {
    AUTO_BUF Buf overrides = {0};
    for (size_t i = 0; override_at(target->described, i); i++) {
        const json_t *override = override_at(target->described, i);
        AUTO_FREE char *template = resolved(target, template_of(target->described, override));
        buf_printf(&overrides, "%s=%s ", text_or(json_text(override, "InstanceType"), ""), template);
    }
    AUTO_FREE char *first = resolved(target, main_template(target->described));
    text_set(name, size, "%.120s%s%.*s",
             text_or(json_text(target->described, "LaunchConfigurationName"), first),
             overrides.length ? " " : "", overrides.length ? 12 : 0, sha256_text(buf_text(&overrides)).hex);
    text_defuse(name);
}

void target_clear(Templates *target) {
    json_decref(TAKE(target->templates));
}
