//! Signs and verifies session tokens.

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};

use super::store::Session;
use crate::process;
use crate::protocol::{Claims, Refusal, Secret};

const LIFETIME_SECONDS: u64 = 24 * 60 * 60;

pub(super) struct Signer {
    encoding: EncodingKey,
    decoding: DecodingKey,
}

impl Signer {
    pub fn new(key: &Secret) -> Result<Self, Refusal> {
        let key = key.expose().as_bytes();
        let encoding = EncodingKey::from_secret(key).map_err(Refusal::internal)?;
        Ok(Self { encoding, decoding: DecodingKey::from_secret(key).map_err(Refusal::internal)? })
    }

    pub fn sign(&self, session: &Session) -> Result<Secret, Refusal> {
        let claims = Claims {
            session_id: Some(session.id.clone()),
            task_id: Some(session.card.clone()),
            mode: Some(session.mode),
            exp: Some(process::now() / 1000 + LIFETIME_SECONDS),
        };
        let token = jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.encoding);
        token.map(Secret::new).map_err(Refusal::internal)
    }

    /// The session that a token names, if its algorithm, signature and expiry hold.
    pub fn verify(&self, token: &str) -> Result<String, Refusal> {
        let mut rules = Validation::new(Algorithm::HS256);
        rules.leeway = 0;
        let verified = jsonwebtoken::decode::<Claims>(token, &self.decoding, &rules);
        let bad = |error| Refusal::unauthorized(format!("the token is not valid here ({error})"));
        let session = verified.map_err(bad)?.claims.session_id;
        session.ok_or_else(|| Refusal::unauthorized("the token names no session"))
    }
}
