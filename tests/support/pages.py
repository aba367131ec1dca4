def open_page(browser, path, width, pictures=True):
    """Opens the page, which must fit the width, load its pictures and ask for nothing else."""
    page, requests, errors = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(path.as_uri())
    assert (requests, errors) == ([path.as_uri()], [])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not pictures or page.evaluate(
        "document.images.length && [...document.images].every(i => i.naturalWidth)"
    )
    return page
