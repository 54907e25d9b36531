"""The dashboard in headless Chromium, with a wallet that forwards to the real chain."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from marketplace.client.market import Market
from marketplace.dashboard.server import serving
from marketplace.ethereum.abi import erc20, interface
from marketplace.ethereum.chain import Chain
from marketplace.higas import split
from tests.dashboard.hostile import REASON, SYMBOL, TITLE, shown
from tests.dashboard.script import strangers, verdict
from tests.trading import PATIENCE, TOKEN
from trainer import models
from trainer.data.recipe import Recipe
from trainer.higas.records import Measures, Reward, SelfReportedScores
from trainer.higas.rule import CompanyDetails
from trainer.higas.settings import HigasSettings
from trainer.models.settings import ModelSettings
from trainer.task.spec import RuleChoice

BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser")  # the lightest first
STATIONS = strangers(22)[20:]
PROVIDER = """
window.ethereum = {
  on() {},
  async request({ method, params }) {
    const { result, error } = await window.askWallet(method, params);
    if (error) throw error;
    return result;
  },
};
"""
expect.set_options(timeout=PATIENCE * 1000 / 3)


class Wallet:
    """An EIP-1193 provider. Anvil signs for its account."""

    def __init__(self, page, script, account):
        script.impersonate(account)
        self.chain, self.account, self.connected = script.chain, account, False
        self.answers, self.sent = {}, []
        page.expose_function("askWallet", self.answer)
        page.add_init_script(PROVIDER)

    def answer(self, method, params):
        self.connected |= method == "eth_requestAccounts"
        if method in self.answers:
            return self.answers[method]
        if method in ("eth_accounts", "eth_requestAccounts"):
            return {"result": [self.account.lower()] if self.connected else []}
        if method == "eth_sendTransaction":
            self.sent.append(params[0])
        return {"result": self.chain.rpc(method, *params)}


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if not path:
        pytest.skip("needs Chromium on PATH or in CHROMIUM; on Debian, run `apt-get install chromium-headless-shell`")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, a breach of the policy, or a request that would leave the machine."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "file:")) or faults.append(sent.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def troubled(script, first):
    """A settled task with a refused update, a faulty vote, and no claim yet."""
    number = script.offer(first, rounds=1)
    script.open(number, strangers(3))
    script.post(number)
    script.propose(number, verdict(0.6, 3), 2)
    script.decide(number, verdict(0.9, 3, refusals={0: REASON}))
    return script.close(number)


@pytest.fixture(scope="module")
def federation(script, first):
    """A settled Hi-GAS task. Its two companies get 75% and 25%, and the first has allotted to two stations."""
    manifest, settings = script.task_files.manifest(first), HigasSettings(forecast_price=1)
    recipe = {"inputs": "table", "target": "use", "numbers": ["use", *"abcdefg"], "time": ["time"], "step": "1h"}
    recipe = Recipe.parse(recipe | {"horizon": 1, "scaling": "buyer", "train_until": "2024-01-01"}, "a recipe")
    graph, _ = models.create(ModelSettings(architecture="linear"), recipe, script.folder)
    rule = RuleChoice(name="higas", version=1, settings=settings.model_dump(mode="json"))
    spec = manifest.spec.model_copy(update={"metric": "wape", "recipe": recipe, "graph": graph, "rule": rule})
    file = script.task_files.put(first.terms, manifest.model_copy(update={"spec": spec}).encode())
    number = script.offer(
        first, manifest=file, rounds=1, target=0, guaranteed=10_000, min_sellers=2, max_sellers=2, per_round=2
    )
    company, other = script.session("seller-2"), strangers(1)[0]
    payee = split.deploy(company, script.task(number), settings, STATIONS)
    script.open(number, [company.address, other], payees=[payee, other])
    script.post(number)

    alone, together = ({"accuracy": 1 - wape, "wape": wape, "r2": 0.5} for wape in (0.2, 0.125))
    figures = SelfReportedScores(rows=8760, correlation=0.5, alone=alone, together=together)
    rewards = {seat: Reward(counted=True, data=0.25, shapley=part) for seat, part in enumerate((0.5, 0))}
    details = CompanyDetails(figures={0: figures, 1: figures}, rewards=rewards).model_dump(mode="json")
    paid = {"points": {0: 7_500_000, 1: 2_500_000}, "details": details}
    script.decide(number, verdict(0.125).model_copy(update=paid))
    task = script.close(number)
    measures = Measures(company=figures, stations={0: figures, 1: figures}, values={0: 0.1}, notes={1: REASON})
    company.send(
        split.StationSplit.of(script.market, task, 0).allotting(
            {0: 1}, script.task_files.put(task.terms, measures.encode())
        )
    )
    return task


def press(page, button, outcome):
    page.get_by_role("button", name=button).click()
    expect(page.locator("#notice.done, #notice.failed")).to_contain_text(outcome)


def test_a_real_trade_appears_live_and_its_seller_claims(page, script, url, first):
    seller = script.address["seller-1"]
    Wallet(page, script, seller)
    page.goto(f"{url}/task/{first.id}")
    expect(page.locator("#phase")).to_contain_text("Waiting for sellers (0 joined")
    expect(page.locator("#scores")).to_contain_text("No score yet")
    page.get_by_role("searchbox").fill("sell")
    page.evaluate("window.loadedOnce = true")

    script.start_all("aggregator-1", "aggregator-2", "aggregator-3", "seller-2", "seller-3")
    script.start("seller-1")
    script.until(lambda: "posted round 2" in script.log("seller-1"))
    script.kill("seller-1")  # so that its pay is left to claim
    task = script.finish(first.id)
    for name in list(script.processes):
        script.kill(name)
    report = script.run("report", "payouts", first.id, "--json")

    expect(page.locator("#phase")).to_contain_text("Waiting for claims (2 left)")
    expect(page.locator("#scores circle").last).to_contain_text("Round 2:")
    expect(page.locator("#rounds tbody .posted")).to_have_count(6)
    expect(page.locator("#gas")).to_contain_text(f"{script.run('report', 'gas', first.id, '--json')['total']:,} in all")
    for row in report["sellers"]:
        expect(page.locator(f"#seat-{row['seat']}")).to_contain_text(f"{row['share']:.1%}")
    page.keyboard.type("er-1")
    assert page.evaluate("window.loadedOnce")
    page.keyboard.press("Enter")

    expect(page.locator("#seller")).to_contain_text("Delivered in 2 of 2 rounds")
    press(page, "Claim", "Claimed.")
    assert script.gain("seller-1") == task.lines[task.seat_of(seller)].amount > 0
    expect(page.get_by_role("button", name="Claim")).to_have_count(0)


def test_a_top_up_approves_exactly_the_increase(page, script, url, first):
    number, buyer, token = script.offer(first), first.terms.buyer, erc20(first.terms.token)
    script.send(buyer, token("approve", script.market.address, 1))
    wallet, before = Wallet(page, script, buyer), script.balance("buyer")
    page.goto(f"{url}/task/{number}")
    page.get_by_label("New total budget").fill("1250.")
    script.open(number, strangers(3))  # which takes the form beside it away
    expect(page.get_by_role("button", name="Cancel task")).to_have_count(0)
    page.keyboard.type("000000000000000001")

    press(page, "Top up", "The budget is raised.")
    increase = 250 * TOKEN + 1
    approvals = ["0x" + token("approve", script.market.address, amount).data.hex() for amount in (0, increase)]
    assert [fields["data"] for fields in wallet.sent[:-1]] == approvals
    assert (script.task(number).budget, script.balance("buyer")) == (first.budget + increase, before - increase)
    assert script.chain.call(token("allowance", buyer, script.market.address)) == 0
    expect(page.locator(".figures")).to_contain_text("1,250")


def test_the_buyer_cancels_and_claims_everything_back(page, script, url, first):
    number = script.offer(first)
    wallet, before = Wallet(page, script, first.terms.buyer), script.balance("buyer")
    page.goto(f"{url}/task/{number}")
    with page.expect_event("dialog") as asked:
        page.get_by_role("button", name="Cancel task").click()
    asked.value.dismiss()
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Cancel task", "The task is cancelled.")
    press(page, "Claim 1,006", "Claimed.")
    names = [
        interface(name).name_of("function", bytes.fromhex(sent["data"][2:]))
        for name, sent in zip(("Market", "PayChannel"), wallet.sent, strict=True)
    ]
    assert names == ["cancel", "claim"] and script.balance("buyer") == before + first.terms.escrow
    expect(page.locator("#phase")).to_contain_text("All is paid out.")


def test_a_stranger_settles_but_only_on_the_markets_chain(page, script, url, first):
    number = script.offer(first, rounds=1)
    script.open(number, strangers(3))
    script.play(number, 0.9)
    wallet = Wallet(page, script, strangers(9)[-1])
    page.goto(f"{url}/task/{number}")
    declined = {"error": {"code": 4001, "message": "no"}}
    wallet.answers = {"eth_chainId": {"result": "0x1"}, "wallet_switchEthereumChain": declined}
    press(page, "Settle", "The wallet is on chain 1; switch it to chain 31337.")
    wallet.answers = {"eth_getCode": {"result": "0x"}}
    press(page, "Settle", "does not have this market")
    wallet.answers = {"eth_sendTransaction": declined}
    press(page, "Settle", "You declined in the wallet.")
    replaced = {
        "eth_sendTransaction": "0x" + "11" * 32,
        "eth_getTransactionByHash": {"nonce": "0x0"},
        "eth_getTransactionCount": "0x1",
    }
    wallet.answers = {method: {"result": result} for method, result in replaced.items()}
    press(page, "Settle", "The wallet replaced the transaction")
    assert wallet.sent == [] and script.task(number).state == "finished"

    wallet.answers = {}
    press(page, "Settle", "The task is settled.")
    assert script.task(number).earned > 0 and wallet.sent[0]["chainId"] == hex(31337)
    expect(page.locator("#actions button")).to_have_count(0)  # nothing is owed to a stranger


def test_without_a_wallet_or_a_server_the_page_says_so(page, script, troubled):
    with serving(Market(Chain(script.devnet.profile, script.home))) as url:
        page.goto(f"{url}/task/{troubled.id}")
        press(page, "Claim", "This browser has no wallet")
    expect(page.locator("#offline")).to_be_visible()
    with serving(Market(Chain(script.devnet.profile, script.home)), int(url.rpartition(":")[2])):
        expect(page.locator("#offline")).to_be_hidden()


def test_the_hierarchy_shows_the_rewards_at_both_levels(page, script, url, federation):
    script.run("report", "payouts", federation.id, "--html", "federation.html")
    for address in (f"{url}/task/{federation.id}", (script.folder / "federation.html").as_uri()):
        page.goto(address)
        expect(page.locator(".party strong")).to_have_text(
            [f"{tokens} {shown(SYMBOL)}" for tokens in (750, 225, 0, 250)]
        )
        expect(page.locator("#company-0 .split")).to_contain_text("It keeps 525")
        expect(page.locator("#company-0 li").first).to_contain_text("112.5 for data, 112.5 for the model")
        expect(page.locator("#company-1")).to_contain_text("20.0% → 12.5%")


def test_hostile_text_stays_text_and_every_page_fits_a_phone(page, script, url, troubled, federation):
    pages = {url: [TITLE], f"{url}/task/{troubled.id}": [TITLE, REASON], f"{url}/account/{strangers(1)[0]}": [TITLE]}
    pages[f"{url}/task/{federation.id}"] = [REASON]
    pages = {address: [*texts, SYMBOL] for address, texts in pages.items()}
    for kind, texts in {"gas": [TITLE], "payouts": [TITLE, REASON, SYMBOL]}.items():
        script.run("report", kind, troubled.id, "--html", f"{kind}.html")
        pages[(script.folder / f"{kind}.html").as_uri()] = texts
    page.set_viewport_size({"width": 360, "height": 700})
    for address, texts in pages.items():
        page.goto(address)
        expect(page.locator(".loading")).to_have_count(0)
        assert set(map(shown, texts)) <= set(page.locator("bdi").all_text_contents())
        assert page.locator("main img, main script").count() == 0 and page.evaluate("window.ran") is None
        assert page.locator("main").evaluate("main => getComputedStyle(main).display") == "grid"  # the style was let in
        too_wide = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.id || each.tagName)"
        assert page.locator("html, .card, .figures, .tasks > li").evaluate_all(too_wide) == []


def test_every_text_colour_is_legible_in_light_and_dark(page, url):
    def luminance(name):
        colour = page.locator("h1").evaluate(f"h => (h.style.color = 'var(--{name})', getComputedStyle(h).color)")
        channels = [int(part) / 255 for part in colour[4:-1].split(",")]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return 0.05 + sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    page.goto(url)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        grounds = [luminance(name) for name in ("page", "card")]
        assert (grounds[0] > 0.5) == (scheme == "light")
        for ink in map(luminance, ("text", "soft", "blue", "green", "amber", "red")):
            assert all(max(ink, ground) / min(ink, ground) >= 4.5 for ground in grounds)  # WCAG's level AA
