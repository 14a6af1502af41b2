//! The tokens of the hub's two ServiceAccounts in a member.

use flotilla_api::{MetaExt, names::IMPERSONATOR};
use flotilla_control::{
    FIELD_MANAGER,
    token::{self, ACCOUNT_NAME, JOIN_TIME, SECRET_TYPE, Token},
};
use flotilla_link::{Route, SecretData};
use k8s_openapi::{
    ByteString,
    api::core::v1::{Secret, ServiceAccount},
    jiff::Timestamp,
};

use crate::{Progress, Result, account::Account, apiserver::Apiserver};

impl Account<'_> {
    /// The keys that hold a token for the ServiceAccount `name`. A `stored` one is kept while it
    /// is good, so that joining again disturbs nothing.
    pub async fn token_data(
        &self,
        name: &str,
        mut stored: SecretData,
        route: &Route,
    ) -> Result<SecretData> {
        let (token, join_time) = match Token::read(&stored).zip(stored.remove(JOIN_TIME)) {
            Some((token, time)) if self.is_good(name, &token, route).await? => (token, time),
            _ => {
                let issued = token::issue(&self.member.client, &self.namespace, name, self.hub);
                let failed = self.member.failed(&format!("get a token for {name}"));
                (issued.await.map_err(failed)?, ByteString(Timestamp::now().to_string().into()))
            }
        };
        Ok(token.into_data().into_iter().chain([(JOIN_TIME.into(), join_time)]).collect())
    }

    async fn is_good(&self, name: &str, token: &Token, route: &Route) -> Result<bool> {
        // An apiserver goes on accepting a token for some seconds after its account has gone.
        let account = self.member.metadata::<ServiceAccount>(&self.namespace, name).await?;
        let is_current = account.is_some_and(|account| token.is_for(account.uid()));
        if !is_current || token.until_renewal().is_zero() {
            return Ok(false);
        }
        let holder = Apiserver::member(&route.with_token(&token.value))?;
        Ok(holder.client.get_text("/version").await.is_ok())
    }

    /// Revokes the non-expiring tokens that an earlier `join` made, unless others may use them.
    pub async fn revoke_legacy_tokens(&self, progress: Progress<'_>) -> Result<()> {
        if self.hubs().await?.is_some_and(|hubs| hubs.iter().any(|hub| hub != self.hub)) {
            return Ok(());
        }
        for name in self.unshared_names().await? {
            let Some(secret) = self.legacy_secret(&name).await? else { continue };
            let fields = secret.metadata.managed_fields.iter().flatten();
            let managers = Vec::from_iter(fields.filter_map(|entry| entry.manager.as_deref()));
            if managers.contains(&FIELD_MANAGER)
                && !managers.iter().any(|manager| manager.contains("karmada"))
            {
                self.member.delete::<Secret>(&secret.metadata).await?;
                progress(&format!(
                    "revoked the token {}/{name}, which had no expiry; earlier backups no longer reach this member",
                    self.namespace
                ));
            }
        }
        Ok(())
    }

    /// The Secret with an account's own name, as karmadactl makes it.
    pub async fn legacy_secret(&self, name: &str) -> Result<Option<Secret>> {
        let found = self.member.get::<Secret>(&self.namespace, name).await?;
        Ok(found.filter(|secret| {
            secret.type_.as_deref() == Some(SECRET_TYPE)
                && secret.metadata.annotation(ACCOUNT_NAME) == Some(name)
        }))
    }

    /// Deletes the Secrets in which this hub keeps tokens, on a member that grants no long-lived bound ones.
    pub async fn delete_token_secrets(&self) -> Result<()> {
        let member = self.member;
        for name in [IMPERSONATOR, &self.name()] {
            let own = token::secrets_of(&member.client, &self.namespace, name, self.hub).await;
            for secret in own.map_err(member.failed("list the tokens"))? {
                member.delete::<Secret>(&secret).await?;
            }
        }
        Ok(())
    }
}
