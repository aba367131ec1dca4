// The answers as a label table that `misd fit` reads.
"use strict";

function csvCell(text) {
  // As `inert` in storage/files.py: a spreadsheet would run these as formulas.
  const inert = /^[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  // Some spreadsheets also split at a semicolon or a tab, and what follows could be a formula.
  return /[",;\t\r\n]|^\s|\s$/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

function csvText(cards, answers) {
  const rows = cards.flatMap((card, index) =>
    answers.has(index) ? [[card.path, answers.get(index), String(card.audit)]] : [],
  );
  const lines = [["path", "label", "audit"], ...rows].map((row) => row.map(csvCell).join(","));
  return `\ufeff${lines.join("\r\n")}\r\n`; // without the mark, Excel misreads UTF-8
}

function download(name, text) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
  link.download = name;
  link.click();
}
