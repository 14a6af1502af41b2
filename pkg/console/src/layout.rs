//! What surrounds every page.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use crate::{
    error::{Error, Kind},
    page::{Page, Visit},
    urls,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Overview,
    Workloads,
    Rollouts,
    Plan,
    Search,
    Teams,
}

/// Each with the key that opens it after `g`.
const TABS: [(Tab, &str, &str, char); 6] = [
    (Tab::Overview, "Overview", urls::OVERVIEW, 'o'),
    (Tab::Workloads, "Workloads", urls::WORKLOADS, 'w'),
    (Tab::Rollouts, "Rollouts", urls::ROLLOUTS, 'r'),
    (Tab::Plan, "Plan", urls::PLAN, 'p'),
    (Tab::Search, "Search", urls::SEARCH, 's'),
    (Tab::Teams, "Teams", urls::TEAMS, 't'),
];

fn document(title: &str, is_live: bool, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Flotilla" }
                link rel="icon" href=(urls::asset("icon.svg"));
                link rel="stylesheet" href=(urls::asset("console.css"));
                @if is_live { script type="module" src=(urls::asset("console.js")) {} }
            }
            body { (body) }
        }
    }
}

fn brand() -> Markup {
    html! {
        a .brand href=(urls::OVERVIEW) {
            img src=(urls::asset("icon.svg")) alt="" width="22" height="22";
            "Flotilla"
        }
    }
}

pub fn page(visit: &Visit, page: &Page, sections: &[Markup]) -> Markup {
    let body = html! {
        header {
            a .skip href="#content" { "Skip to the content" }
            (brand())
            nav aria-label="Pages" {
                @for (tab, name, url, key) in TABS {
                    a href=(url) data-key=(key) title={ "Press g, then " (key) }
                        aria-current=[(tab == page.tab).then_some("page")] { (name) }
                }
            }
            .account {
                span #connection .badge .muted role="status" { "Connecting" }
                span .user title=(visit.session.username) { (visit.session.username) }
                @if visit.has_single_sign_on {
                    form #sign-out method="post" action=(urls::SIGN_OUT) { button .link { "Sign out" } }
                }
            }
        }
        main #content tabindex="-1" {
            p #outage .notice .bad role="alert" hidden {}
            noscript { p .notice .warning { "Without JavaScript this page does not update." } }
            h1 { (page.title) }
            (page.intro)
            @for section in sections { (section) }
        }
    };
    document(&page.title, true, body)
}

/// A page that needs no session.
pub fn plain(title: &str, content: Markup) -> Html<String> {
    let body = html! { header { (brand()) } main .narrow { h1 { (title) } (content) } };
    Html(document(title, false, body).into_string())
}

pub fn failure(error: &Error) -> Response {
    let advice = if error.kind == Kind::NotFound { "Go to the overview" } else { "Try again" };
    let content = html! { p .sentence { (error.message) } p { a .button href=(urls::OVERVIEW) { (advice) } } };
    (error.kind.status(), plain(error.kind.title(), content)).into_response()
}
