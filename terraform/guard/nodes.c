/* The guard's rules for the cluster and the node pool under a runner's pod. */
#include "terraform/guard/footing.h"

#include "base/encoding.h"
#include "terraform/plan.h"

#define ELSEWHERE "Apply that change from a runner on another node pool, or from outside the cluster."
#define TWO_STEPS                                                                                            \
    "Add a new pool, move the runners there with a nodeSelector, and change this one in a later apply."
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    const char *label; /* names a node's pool */
    const char *cluster, *certificate, *upgrade;
    const char *inner; /* the pools within the cluster's own resource */
    const char *const *pools, *name, *parent;
    const char *const *rebuilds; /* attributes for which the provider deletes the pool */
    const char *const *drains;   /* those for which it waits until each node is drained */
    const char *const *sizes;    /* those that lose nodes when they fall */
} Service;

/* The first two rows. */
enum {
    AKS,
    EKS
};

static const Service services[] = {
    {"kubernetes.azure.com/agentpool", "azurerm_kubernetes_cluster", "kube_config.0.cluster_ca_certificate",
     NULL, "default_node_pool", WORDS("azurerm_kubernetes_cluster_node_pool"), "name",
     "kubernetes_cluster_id",
     WORDS("name", "vm_size", "zones", "os_disk_size_gb", "os_disk_type", "max_pods", "vnet_subnet_id",
           "pod_subnet_id", "fips_enabled", "host_encryption_enabled", "kubelet_config", "kubelet_disk_type",
           "linux_os_config", "node_public_ip_enabled", "only_critical_addons_enabled", "snapshot_id",
           "ultra_ssd_enabled"),
     WORDS("orchestrator_version", "os_sku"), WORDS("node_count", "max_count")},
    {"eks.amazonaws.com/nodegroup", "aws_eks_cluster", "certificate_authority.0.data", NULL, NULL,
     WORDS("aws_eks_node_group"), "node_group_name", "cluster_name", NULL,
     WORDS("version", "release_version", "launch_template"),
     WORDS("scaling_config.0.desired_size", "scaling_config.0.max_size")},
    {"cloud.google.com/gke-nodepool", "google_container_cluster", "master_auth.0.cluster_ca_certificate",
     "node_version", "node_pool", WORDS("google_container_node_pool"), "name", "cluster", NULL,
     WORDS("version", "node_locations", "node_config.0.machine_type", "node_config.0.image_type",
           "node_config.0.disk_size_gb", "node_config.0.disk_type", "node_config.0.kubelet_config",
           "node_config.0.linux_node_config", "node_config.0.workload_metadata_config",
           "node_config.0.gcfs_config", "node_config.0.logging_variant", "node_config.0.containerd_config",
           "node_config.0.resource_labels", "node_config.0.storage_pools", "node_config.0.boot_disk",
           "node_config.0.gvnic", "node_config.0.confidential_nodes"),
     WORDS("node_count", "autoscaling.0.max_node_count", "autoscaling.0.total_max_node_count")},
    {"nodepool.ngpc.rxt.io/name", "spot_cloudspace", NULL, "kubernetes_version", NULL,
     WORDS("spot_spotnodepool", "spot_ondemandnodepool"), "name", "cloudspace_name", WORDS("server_class"),
     NULL, WORDS("desired_server_count", "autoscaling.max_nodes", "bid_price")},
};

static const char *own_pool(const Check *check, const Service *service) {
    return json_member_text(check->dependencies, "node.labels", service->label);
}

static bool is_own_name(const Check *check, const Service *service, const json_t *pool) {
    return !json_at(check->dependencies, "node") ||
           text_equal(json_text(pool, service->name), own_pool(check, service));
}

static char *without_spaces(const char *text) {
    char *copy = xstrdup(text), *end = copy;
    for (; *text; text++)
        if (*text > ' ')
            *end++ = *text;
    *end = '\0';
    return copy;
}

static bool is_trusted(const char *roots, const char *encoded) {
    AUTO_BUF Buf pem = {0};
    if (!base64_decode(encoded, &pem))
        return true;
    AUTO_FREE char *ours = without_spaces(roots), *its = without_spaces(buf_text(&pem));
    char *end = strstr(its, "-----END");
    if (end)
        *end = '\0';
    return strstr(ours, its) != NULL;
}

static bool belongs_to(const Service *service, const json_t *pool, const json_t *cluster) {
    const char *parent = json_text(pool, service->parent);
    return text_equal_nocase(parent, json_text(cluster, "id")) ||
           text_equal(parent, json_text(cluster, "name")) ||
           text_equal(parent, json_text(cluster, "cloudspace_name"));
}

static bool own_pool_is_elsewhere(const Check *check, const Service *service, const json_t *cluster) {
    bool elsewhere = false;
    JSON_EACH (change, json_at(check->plan, "resource_changes")) {
        const json_t *pool = json_at(change, "change.before");
        if (!text_in(json_text(change, "type"), service->pools) ||
            !text_equal(json_text(pool, service->name), own_pool(check, service)))
            continue;
        if (belongs_to(service, pool, cluster))
            return false;
        elsewhere = true;
    }
    return elsewhere;
}

/* A pod is not told its cluster's name, but it has its certificate. */
static bool may_be_own_cluster(const Check *check, const Service *service, const json_t *cluster) {
    const char *roots = json_text(check->dependencies, "roots"),
               *group = json_text(cluster, "node_resource_group");
    const char *certificate = service->certificate ? json_text(cluster, service->certificate) : NULL;
    AUTO_FREE char *segment = xasprintf("/resourceGroups/%s/", text_or(group, ""));
    if (strcasestr(text_or(json_text(check->dependencies, "node.provider_id"), ""), segment))
        return true;
    if (roots && !text_empty(certificate))
        return is_trusted(roots, certificate);
    /* Only Rackspace Spot's clusters never show one, and its pools' names are unique. */
    return service->certificate || !json_at(check->dependencies, "node") ||
           (own_pool(check, service) && !own_pool_is_elsewhere(check, service, cluster));
}

static bool is_in_another_cluster(const Check *check, const Service *service, const json_t *pool) {
    bool another = false;
    JSON_EACH (change, json_at(check->plan, "resource_changes")) {
        const json_t *cluster = json_at(change, "change.before");
        if (!text_equal(json_text(change, "type"), service->cluster) || !belongs_to(service, pool, cluster))
            continue;
        if (may_be_own_cluster(check, service, cluster))
            return false;
        another = true;
    }
    return another;
}

static bool falls(const json_t *change, const char *path) {
    const json_t *before = json_at(json_at(change, "change.before"), path),
                 *after = json_at(json_at(change, "change.after"), path);
    return json_is_number(before) && json_is_number(after) &&
           json_number_value(after) < json_number_value(before);
}

/* No budget holds against one. */
static bool adds_evicting_taint(const json_t *change, const char *path) {
    JSON_EACH (taint, json_at(json_at(change, "change.after"), path)) {
        const char *effect = json_is_string(taint) ? json_string_value(taint) : json_text(taint, "effect");
        bool known = false;
        JSON_EACH (old, json_at(json_at(change, "change.before"), path))
            known |= json_equal(old, taint);
        if (!known && (text_ends(effect, "NoExecute") || text_equal(effect, "NO_EXECUTE")))
            return true;
    }
    return false;
}

static const char *first_of(const json_t *change, const char *within, const char *const *attributes,
                            bool (*test)(const json_t *, const char *)) {
    for (; attributes && *attributes; attributes++) {
        AUTO_FREE char *path = xasprintf("%s%s", within, *attributes);
        if (test(change, path))
            return *attributes;
    }
    return NULL;
}

static void refuse_drain(const Check *check, const json_t *change, const char *attribute) {
    add_finding(check, change, "drain-deadlock",
                xasprintf("changing %s drains this pod's node. The drain would wait for the apply, and the "
                          "apply for the drain",
                          attribute),
                xstrdup(ELSEWHERE));
}

static void check_pool_update(const Check *check, const Service *service, const json_t *change,
                              const char *within) {
    const char *attribute = first_of(change, within, service->rebuilds, change_touches);
    if (attribute)
        add_finding(check, change, "own-node-pool",
                    xasprintf("the plan rebuilds this pod's node pool, to change %s", attribute),
                    xstrdup(ELSEWHERE "\n" TWO_STEPS));
    else if (first_of(change, within, WORDS("node_taints", "taint", "taints", "node_config.0.taint"),
                      adds_evicting_taint))
        add_finding(check, change, "own-node-pool",
                    xstrdup("the plan gives this pod's node pool a taint that evicts its pods"),
                    xstrdup(ELSEWHERE));
    else if ((attribute = first_of(change, within, service->drains, change_touches)))
        refuse_drain(check, change, attribute);
    else if ((attribute = first_of(change, within, service->sizes, falls)))
        add_finding(
            check, change, "own-node-pool",
            xasprintf("the plan lowers %s of this pod's node pool, which may remove its node", attribute),
            xstrdup(ELSEWHERE
                    "\nIf an autoscaler sets that value, add it to the resource's ignore_changes."));
}

static void check_cluster(const Check *check, const Service *service, const json_t *change) {
    if (removal_verb(change)) {
        add_finding(check, change, "own-cluster",
                    xasprintf("the plan %s the cluster that this pod runs in", removal_verb(change)),
                    xstrdup("Apply that change from outside the cluster."));
        return;
    }
    if (service->upgrade && change_touches(change, service->upgrade))
        refuse_drain(check, change, service->upgrade);
    const json_t *pools = service->inner ? json_at(json_at(change, "change.before"), service->inner) : NULL;
    for (size_t i = 0; i < json_array_size(pools); i++) {
        AUTO_FREE char *within = xasprintf("%s.%zu.", service->inner, i);
        if (is_own_name(check, service, json_array_get(pools, i)))
            check_pool_update(check, service, change, within);
    }
}

void check_nodes(const Check *check, const json_t *change) {
    const char *type = json_text(change, "type"), *verb = removal_verb(change);
    const json_t *before = json_at(change, "change.before");
    if (!verb && !change_has_action(change, "update"))
        return;
    for (const Service *service = services; service < services + COUNT(services); service++) {
        if (text_equal(type, service->cluster) && may_be_own_cluster(check, service, before))
            check_cluster(check, service, change);
        if (!text_in(type, service->pools) || !is_own_name(check, service, before) ||
            is_in_another_cluster(check, service, before))
            continue;
        if (verb)
            add_finding(check, change, "own-node-pool", xasprintf("the plan %s this pod's node pool", verb),
                        xstrdup(ELSEWHERE "\n" TWO_STEPS));
        else
            check_pool_update(check, service, change, "");
    }
}

static bool may_be_own_eks(Footing *footing, const char *name) {
    EACH (cluster, objects_with(footing->all, "aws_eks_cluster", "name", name))
        return may_be_own_cluster(footing->check, &services[EKS], values_before(cluster));
    return !json_at(footing->check->dependencies, "node") ||
           text_after(json_text(footing->check->dependencies, "node.provider_id"), "aws:") ||
           own_pool(footing->check, &services[EKS]);
}

static void hold_access_entries(Footing *footing, const char *role, Tie from) {
    EACH (entry, objects_with(footing->all, "aws_eks_access_entry", "principal_arn", role))
        if (may_be_own_eks(footing, json_text(entry, "change.before.cluster_name")))
            hold(footing, entry,
                 tie_to(footing, tie_to(footing, tie_under(RULE_IDENTITY, from), "role", role),
                        "access entry", NULL));
}

static void follow_eks_pool(Footing *footing, const json_t *pool, Tie tie) {
    const char *role = json_text(pool, "node_role_arn");
    EACH (subnet, json_at(pool, "subnet_ids"))
        follow_aws_subnet(footing, json_string_value(subnet), tie);
    follow_aws_role(footing, role, NULL, tie);
    hold_access_entries(footing, role, tie);
    EACH (change, objects_with(footing->all, "aws_iam_role_policy_attachment", "role",
                               path_name(text_or(role, "")))) {
        const char *policy = path_name(text_or(json_text(change, "change.before.policy_arn"), ""));
        if (text_equal(policy, "AmazonEKSWorkerNodePolicy"))
            hold(footing, change, tie_to(footing, tie_to(footing, tie, "role", role), "policy", policy));
    }
}

static void follow_eks(Footing *footing) {
    const json_t *own = footing->check->dependencies;
    Tie root = {RULE_IDENTITY, "this pod"},
        account = tie_to(footing, root, "service account", json_text(own, "account"));
    bool associated = json_flag(footing->surroundings, "pod_identity");
    EACH (change, objects_with(footing->all, "aws_eks_pod_identity_association", "service_account",
                               json_text(own, "account"))) {
        const json_t *before = values_before(change);
        if (!text_equal(json_text(before, "namespace"), json_text(own, "namespaces.0")) ||
            !may_be_own_eks(footing, json_text(before, "cluster_name")))
            continue;
        associated = true;
        hold(footing, change, tie_to(footing, account, "pod identity", NULL));
        follow_aws_role(footing, json_text(before, "role_arn"), NULL, account);
        hold_access_entries(footing, json_text(before, "role_arn"), account);
    }
    EACH (role, json_at(footing->surroundings, "job_roles"))
        hold_access_entries(footing, json_string_value(role), root);
    EACH (change, objects_of(footing->all, "aws_eks_addon")) {
        const char *name = json_text(change, "change.before.addon_name");
        bool network = TEXT_IS_ONE_OF(name, "vpc-cni", "coredns", "kube-proxy");
        /* With preserve, EKS only stops managing it. */
        if ((network || (associated && text_equal(name, "eks-pod-identity-agent"))) &&
            !json_flag(change, "change.before.preserve") &&
            may_be_own_eks(footing, json_text(change, "change.before.cluster_name")))
            hold(footing, change,
                 tie_to(footing, tie_under(network ? RULE_NETWORK : RULE_IDENTITY, root),
                        "its cluster's add-on", name));
    }
}

void follow_nodes(Footing *footing) {
    const Check *check = footing->check;
    const Tie root = {RULE_IDENTITY, "this pod"};
    for (const Service *service = services; service <= &services[EKS]; service++) {
        EACH (change, objects_of(footing->all, service->pools[0])) {
            const json_t *pool = values_before(change);
            if (removal_verb(change) || !is_own_name(check, service, pool) ||
                is_in_another_cluster(check, service, pool))
                continue;
            Tie tie = tie_to(footing, root, "node pool", json_text(pool, service->name));
            follow_azure_subnet(footing, json_text(pool, "vnet_subnet_id"), tie);
            follow_azure_subnet(footing, json_text(pool, "pod_subnet_id"), tie);
            follow_eks_pool(footing, pool, tie);
        }
    }
    EACH (change, objects_of(footing->all, services[AKS].cluster)) {
        const json_t *pool = json_at(values_before(change), "default_node_pool.0");
        if (!removal_verb(change) && is_own_name(check, &services[AKS], pool) &&
            may_be_own_cluster(check, &services[AKS], values_before(change)))
            follow_azure_subnet(footing, json_text(pool, "vnet_subnet_id"),
                                tie_to(footing, root, "node pool", json_text(pool, "name")));
    }
    follow_eks(footing);
}
