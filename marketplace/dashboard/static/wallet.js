// Claims, top-ups, cancelling and settling through the browser's wallet (EIP-1193).
// The server writes the calldata; the wallet alone signs and sends.

import { refresh, showFor } from "./live.js";

const { chain, market } = document.body.dataset;
const notice = document.getElementById("notice");
const DONE = { claim: "Claimed.", "top-up": "The budget is raised.", cancel: "The task is cancelled.", settle: "The task is settled." };
const STEPS = { approve: "the token’s approval", topUp: "the top-up", claim: "the claim", cancel: "the cancellation", settle: "the settlement" };
const REJECTED = 4001;
const LAGGING_ANSWERS = 4;
let busy = false;

const ask = (method, ...params) => window.ethereum.request({ method, params });
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

function say(text, kind = "") {
  Object.assign(notice, { className: kind, hidden: false });
  notice.firstChild.textContent = text;
}

async function connect() {
  if (!window.ethereum) throw new Error("this browser has no wallet; install one, or use the fedmarket command");
  const [account] = await ask("eth_requestAccounts");
  if (!account) throw new Error("the wallet shows no account; unlock it");
  showFor(account);
  return account;
}

async function checkChain() {
  const current = async () => BigInt(await ask("eth_chainId"));
  if ((await current()) !== BigInt(chain)) {
    await ask("wallet_switchEthereumChain", { chainId: `0x${BigInt(chain).toString(16)}` }).catch(() => {});
  }
  const found = await current();
  if (found !== BigInt(chain)) throw new Error(`the wallet is on chain ${found}; switch it to chain ${chain}`);
  // Development chains share their ids.
  if ((await ask("eth_getCode", market, "latest")) === "0x") {
    throw new Error(`the wallet’s chain ${chain} does not have this market; point it at the node that the dashboard reads`);
  }
  return Number(found);
}

async function mined(hash, fields) {
  // A transaction that the wallet speeds up or cancels gets another hash, and only its nonce tells of that.
  let nonce;
  for (let wait = 100, missed = 0; missed < LAGGING_ANSWERS; wait = Math.min(2 * wait, 3000)) {
    const receipt = await ask("eth_getTransactionReceipt", hash);
    if (receipt && Number(receipt.status)) return;
    if (receipt) throw new Error(`transaction ${hash} failed on the chain; look at the task and try again`);
    nonce ??= (await ask("eth_getTransactionByHash", hash))?.nonce;
    if (nonce != null && Number(await ask("eth_getTransactionCount", fields.from, "latest")) > Number(nonce)) missed++;
    await pause(wait);
  }
  throw new Error("the wallet replaced the transaction; look at the task before you try again");
}

async function act(form) {
  const { action, task, signer, confirm: question } = form.dataset;
  const total = form.elements.total?.value ?? "";
  const account = await connect();
  if (signer && signer.toLowerCase() !== account.toLowerCase()) {
    throw new Error(`this is owed to ${signer}; switch the wallet to that account`);
  }
  const reply = await fetch("/transactions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ action, task: Number(task), account, total, chain: await checkChain() }),
  });
  const { transactions, error } = await reply.json();
  if (error) throw new Error(error);
  if (question && !confirm(question)) return;
  for (const [place, { name, fields }] of transactions.entries()) {
    const step = STEPS[name] + (transactions.length > 1 ? ` (${place + 1} of ${transactions.length})` : "");
    await checkChain();
    say(`Confirm ${step} in your wallet.`, "busy");
    const hash = await ask("eth_sendTransaction", fields);
    say(`Waiting for ${step} to be mined…`, "busy");
    await mined(hash, fields);
  }
  form.reset();
  await refresh();
  say(DONE[action], "done");
}

async function attempt(work) {
  if (busy) return void (notice.hidden = false);
  [busy, notice.hidden] = [true, true];
  try {
    await work();
  } catch (error) {
    const text = error.code === REJECTED ? "you declined in the wallet" : String(error.message).replace(/\.$/, "");
    say(`${text.charAt(0).toUpperCase()}${text.slice(1)}.`, "failed");
  }
  busy = false;
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.action) return;
  event.preventDefault();
  attempt(() => act(event.target));
});
document.addEventListener("click", (event) => event.target.id === "connect" && attempt(connect));
notice.lastChild.addEventListener("click", () => (notice.hidden = true));

window.ethereum?.on?.("accountsChanged", ([account]) => showFor(account));
if (window.ethereum) ask("eth_accounts").then(([account]) => account && showFor(account), () => {});
