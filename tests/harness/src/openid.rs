//! An OpenID provider that we did not write: Debian's Glewlwyd.

use std::{fs, iter, path::Path, process};

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_link::{Link, Route, certificates, full};
use flotilla_local::{
    DataDir,
    pki::{Authority, Leaf},
    ports,
};
use http::Request;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Daemon, block_on, read, source, start_proxy, text};

const SCHEMA: &str = "/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3";
const MISSING: &str = "the tests need an OpenID provider; on Debian: apt install glewlwyd sqlite3";

/// Its client is `flotilla`. Every password is that of the schema's administrator, `password`.
pub struct OpenIdProvider {
    pub issuer: String,
    /// The authority of its certificate, as PEM.
    pub authority: String,
    dir: DataDir,
    _daemon: Daemon,
}

/// Glewlwyd publishes a coordinate without its leading zeros, and an apiserver refuses such a key.
fn is_published_whole(leaf: &Leaf) -> bool {
    let key = rcgen::KeyPair::from_pem(&leaf.key).unwrap();
    key.public_key_raw()[1..].chunks(32).all(|coordinate| coordinate[0] != 0)
}

fn run_sql(dir: &DataDir, script: &str) {
    let script = fs::File::open(dir.write("rows.sql", script).unwrap()).unwrap();
    let ran =
        process::Command::new("sqlite3").arg("-bail").arg(dir.path("db")).stdin(script).status();
    assert!(ran.expect(MISSING).success());
}

impl OpenIdProvider {
    /// `users` are names, each with its groups.
    pub fn start(folder: &Path, address: &str, users: &[(&str, &[&str])]) -> Self {
        let (dir, port) = (DataDir::open(folder).unwrap(), ports::pick().unwrap());
        let ca = Authority::open(&dir, "ca").unwrap();
        let mut leaves = iter::repeat_with(|| ca.server("openid", &[address.into()]).unwrap());
        let (leaf, url) =
            (leaves.find(is_published_whole).unwrap(), format!("https://{address}:{port}"));
        let issuer = format!("{url}/api/oidc");
        let groups = json!({"name": "groups", "user-property": "groups", "type": "string", "mandatory": true, "on-demand": false});
        let plugin = json!({
            "iss": issuer, "jwt-type": "ecdsa", "jwt-key-size": "256", "key": leaf.key, "cert": leaf.certificate, "jwks-show": true,
            "access-token-duration": 3600, "refresh-token-duration": 3600, "code-duration": 600, "refresh-token-rolling": false,
            "allow-non-oidc": true, "pkce-allowed": true, "pkce-required": true, "auth-type-code-enabled": true, "auth-type-password-enabled": true, "auth-type-token-enabled": false,
            "auth-type-none-enabled": false, "auth-type-client-enabled": false, "auth-type-refresh-enabled": false,
            "additional-parameters": [], "claims": [groups], "name-claim": "mandatory",
        });
        let mut rows = format!(
            r#"INSERT INTO g_plugin_module_instance (gpmi_module, gpmi_name, gpmi_parameters) VALUES ('oidc', 'oidc', '{plugin}');
            UPDATE g_user_module_instance SET gumi_parameters = json_set(gumi_parameters, '$."data-format".groups', json('{{"multiple": true, "read": true}}'));
            INSERT INTO g_client (gc_client_id, gc_confidential, gc_password) SELECT 'flotilla', 1, guw_password FROM g_user_password;
            INSERT INTO g_client_property (gc_id, gcp_name, gcp_value) VALUES (1, 'authorization_type', 'password'), (1, 'authorization_type', 'code'), (1, 'token_endpoint_auth_method', 'client_secret_basic');
            INSERT INTO g_user_scope (gus_id, gus_name) VALUES (9, 'openid');"#
        );
        for (id, (name, groups)) in (2..).zip(users) {
            rows += &format!(
                "INSERT INTO g_user (gu_id, gu_username, gu_name) VALUES ({id}, '{name}', '{name}');
                INSERT INTO g_user_password (gu_id, guw_password) SELECT {id}, guw_password FROM g_user_password WHERE gu_id = 1;
                INSERT INTO g_user_scope_user (gu_id, gus_id) VALUES ({id}, 9);"
            );
            for group in *groups {
                rows += &format!(
                    "INSERT INTO g_user_property (gu_id, gup_name, gup_value) VALUES ({id}, 'groups', '{group}');"
                );
            }
        }
        run_sql(
            &dir,
            &format!("BEGIN;{}{rows}COMMIT;", fs::read_to_string(SCHEMA).expect(MISSING)),
        );

        let file = |name, content| dir.write(name, content).unwrap();
        let (key, certificate, database) =
            (file("key", &leaf.key), file("crt", &leaf.certificate), dir.path("db"));
        // Its login page is not served, so a browser is sent to a path that answers.
        let config = format!(
            r#"port={port} bind_address="{address}" external_url="{url}" api_prefix="api" log_mode="console" login_url="config"
            user_module_path="/usr/lib/glewlwyd/user" client_module_path="/usr/lib/glewlwyd/client"
            user_auth_scheme_module_path="/usr/lib/glewlwyd/scheme" plugin_module_path="/usr/lib/glewlwyd/plugin"
            use_secure_connection=true secure_connection_key_file={key:?} secure_connection_pem_file={certificate:?}
            database={{type="sqlite3" path={database:?}}}"#
        );
        let mut command = Command::new("glewlwyd");
        command.arg("-c").arg(dir.write("glewlwyd.conf", &config).unwrap());
        Self {
            issuer,
            authority: ca.certificate,
            dir,
            _daemon: start_proxy(command, address, port),
        }
    }

    /// The AuthenticationConfiguration that `docs/security.md` shows, with this provider in it.
    pub fn authentication_config(&self) -> Value {
        let guide = fs::read_to_string(source("docs/security.md")).unwrap();
        let example = guide.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
        let mut config: Value = serde_saphyr::from_str(example).unwrap();
        config["jwt"][0]["issuer"]["url"] = self.issuer.clone().into();
        config["jwt"][0]["issuer"]["certificateAuthority"] = self.authority.clone().into();
        config["jwt"][0]["claimMappings"]["username"]["claim"] = "name".into();
        config
    }

    /// Lets the client have browsers sent back to this URL.
    pub fn allow_redirect(&self, url: &str) {
        let row = format!("(1, 'redirect_uri', '{url}')");
        run_sql(
            &self.dir,
            &format!("INSERT INTO g_client_property (gc_id, gcp_name, gcp_value) VALUES {row};"),
        );
    }

    /// Signs a user in with a password, and returns the ID token.
    pub fn sign_in(&self, user: &str) -> String {
        let mut config = kube::Config::new(self.issuer.parse().unwrap());
        let roots = certificates(self.authority.as_bytes()).unwrap();
        config.root_cert = Some(roots.iter().map(|der| der.to_vec()).collect());
        let request = Request::post("/token")
            .header(
                "Authorization",
                format!("Basic {}", BASE64_STANDARD.encode("flotilla:password")),
            )
            .header("Content-Type", "application/x-www-form-urlencoded")
            .body(full(format!(
                "grant_type=password&scope=openid&username={user}&password=password"
            )));
        let link = Link::http1(&Route::new(config)).unwrap();
        let (status, reply) = read(block_on(link.send_as_is(request.unwrap())).unwrap());
        assert_eq!(status, 200, "{reply}");
        text(&reply.parse::<Value>().unwrap()["id_token"]).into()
    }
}
