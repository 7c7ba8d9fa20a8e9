//! Where a template uses its sources.

use serde_json::json;

use crate::model::workload::{Container, Site, Usages};

#[test]
fn every_site_points_at_the_name_of_its_source() {
    let container = json!({
        "env": [
            {"name": "PLAIN", "value": "app"},
            {"valueFrom": {"configMapKeyRef": {"name": "app", "key": "a"}}},
            {"valueFrom": {"secretKeyRef": {"name": "db", "key": "b"}}},
        ],
        "envFrom": [{"secretRef": {"name": "db"}}, {"configMapRef": {"name": "app"}}],
    });
    let volumes = json!([
        {"name": "app", "emptyDir": {}},
        {"configMap": {"name": "app"}},
        {"secret": {"secretName": "db"}},
        {"projected": {"sources": [{"downwardAPI": {}}, {"secret": {"name": "db"}}, {"configMap": {"name": "app"}}]}},
        {"csi": {"volumeAttributes": {"secretProviderClass": "vault"}}},
    ]);
    let template = json!({"spec": {"containers": [{}, container], "initContainers": [container], "volumes": volumes}});
    let usages = Usages::of(&template);

    let mut rewritten = template.clone();
    for source in usages.sources() {
        for site in &usages.get(source).unwrap().sites {
            let name = rewritten.pointer_mut(&site.pointer(source.kind).unwrap()).unwrap();
            assert_eq!(name, source.name(), "{site:?}");
            *name = format!("{}-copy", source.name()).into();
        }
    }
    let sources: Vec<_> = Usages::of(&rewritten).sources().map(ToString::to_string).collect();
    assert_eq!(sources, ["configmap/app-copy", "secret/db-copy", "secretproviderclass/vault-copy"]);

    let (regular, init) = (Container::Regular(1), Container::Init(0));
    let expected = [
        Site::EnvFrom { container: regular, entry: 1 },
        Site::Env { container: regular, variable: 1 },
        Site::EnvFrom { container: init, entry: 1 },
        Site::Env { container: init, variable: 1 },
        Site::Volume { volume: 1 },
        Site::Projected { volume: 3, projection: 2 },
    ];
    assert_eq!(usages.get(&"configmap/app".parse().unwrap()).unwrap().sites, expected);
}
