#include "providers/aws/group_id.h"

bool group_id_parse(const char *arn, GroupId *id, Error *error) {
    AUTO_FREE char *copy = text_trim(xstrdup(arn));
    char *rest = strlen(copy) < sizeof(((Identity *)0)->fleet) ? copy : NULL, *parts[8];
    for (size_t i = 0; i < COUNT(parts); i++)
        parts[i] = strsep(&rest, ":");
    const char *name = text_after(parts[7], "autoScalingGroupName/");
    if (rest || !name || !text_equal(parts[0], "arn") || !text_is_word(parts[1], "-") ||
        !text_equal(parts[2], "autoscaling") || !text_is_word(parts[3], "-") ||
        strlen(parts[3]) >= sizeof(id->region) || !text_is_word(parts[4], "") || strlen(parts[4]) != 12 ||
        !text_equal(parts[5], "autoScalingGroup") || !text_is_word(parts[6], "-*"))
        return FAIL(error, ERROR_USAGE,
                    "'%.300s' is not the ARN of an Auto Scaling group. It reads "
                    "arn:aws:autoscaling:REGION:ACCOUNT:autoScalingGroup:UUID:autoScalingGroupName/NAME",
                    arn);
    /* The name goes into commands that people paste, and into the store's keys. */
    if (!text_is_word(name, "._-+=@,") || strlen(name) >= sizeof(id->name) || !name[strspn(name, ".")])
        return FAIL(error, ERROR_USAGE, "the group's name may hold only letters, digits and . _ - + = @ ,");
    SET_TEXT(id->region, "%s", parts[3]);
    SET_TEXT(id->account, "%s", parts[4]);
    SET_TEXT(id->name, "%s", name);
    return true;
}
