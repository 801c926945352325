// The package's published types, as TypeScript's own checker sees them.
import { join } from "node:path";

import ts from "typescript";

export const entry = join(import.meta.dirname, "../dist/index.d.ts");
export const project = ts.createProgram([entry], { strict: true, module: ts.ModuleKind.Node20 });
export const checker = project.getTypeChecker();

const moduleSymbol = checker.getSymbolAtLocation(project.getSourceFile(entry));
const exportedSymbols = checker.getExportsOfModule(moduleSymbol);

export function exportedSymbol(name) {
  const symbol = exportedSymbols.find((candidate) => candidate.name === name);
  return symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
}

export const declaredType = (name) => checker.getDeclaredTypeOfSymbol(exportedSymbol(name));
